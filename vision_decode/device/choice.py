"""From the `device` option to a device."""

import re

import torch

from vision_decode.device.base import Device
from vision_decode.device.cuda import CudaDevice
from vision_decode.device.threaded import ThreadedDevice
from vision_decode.errors import InvalidRequest, Unavailable


def open_device(name: str) -> Device:
    if name == "cpu" or (name == "auto" and not torch.cuda.is_available()):
        return ThreadedDevice()
    named = re.fullmatch(r"auto|cuda(?::([0-9]{1,4}))?", name)
    if not named:
        raise InvalidRequest(f"unknown device {name!r}; use auto, cpu, cuda or cuda:N")
    if not torch.cuda.is_available():
        cause = "torch finds no GPU" if torch.backends.cuda.is_built() else "this torch was built without CUDA"
        raise InvalidRequest(f"cannot use device {name!r}: {cause}. Use auto or cpu.")
    count = torch.cuda.device_count()
    if named[1] and int(named[1]) >= count:
        raise InvalidRequest(f"there is no device {name!r}; the last GPU is cuda:{count - 1}")
    try:
        return CudaDevice(torch.device("cuda", int(named[1]) if named[1] else torch.cuda.current_device()))
    except RuntimeError as error:
        cause = str(error).partition("\n")[0]
        raise Unavailable(f"cannot open the GPU for device {name!r}: {cause}. Free it, or use device cpu.") from error
