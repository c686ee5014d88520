"""A device whose tensors have shapes and no values, so that any read of one by the host raises."""

import torch

from vision_decode.device.threaded import ThreadedDevice

META = torch.device("meta")


class MetaDevice(ThreadedDevice):
    """Every sample comes back as token or bin 20, fully believed."""

    torch_device = META

    def download(self, copies):
        return super().download([(host, torch.tensor(1 if host.is_floating_point() else 20)) for host, _ in copies])


class MetaAccelerator(MetaDevice):
    """Takes the engine down a GPU's path. A replay runs the work again, where a host read would raise too."""

    def settle(self):
        pass

    def capture(self, work):
        return work
