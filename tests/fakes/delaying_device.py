"""A device that dawdles at random and checks that the host respects its buffers."""

import random
import time

import torch

from vision_decode.device.threaded import ThreadedDevice


class DelayingDevice(ThreadedDevice):
    def __init__(self, seed=0):
        super().__init__()
        self._rng = random.Random(seed)
        self.violations = []
        self.unwaited = self.most_unwaited = 0

    def upload(self, copies):
        snapshots = [source.clone() for _, source in copies]

        def copy():
            for (destination, source), snapshot in zip(copies, snapshots, strict=True):
                if not torch.equal(source, snapshot):
                    self.violations.append("a host buffer was rewritten while its upload was in flight")
                destination.copy_(source)

        self.launch(copy)

    def launch(self, work):
        delay = self._rng.choice([0, 0, 0, 0.0002, 0.001])
        super().launch(lambda: (time.sleep(delay), work()))

    def download(self, copies):
        for destination, _ in copies:  # so that reading before the fence gives a wrong answer
            destination.numpy()[:] = -7
        self.launch(lambda: [destination.copy_(source) for destination, source in copies])
        self.unwaited += 1
        self.most_unwaited = max(self.most_unwaited, self.unwaited)
        fence = ThreadedDevice.download(self, [])
        wait = fence.wait

        def counted_wait():
            wait()
            self.unwaited -= 1

        fence.wait = counted_wait
        return fence
