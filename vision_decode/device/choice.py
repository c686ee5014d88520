"""From the `device` and `dtype` options to a device and a precision."""

from vision_decode.device.base import Device
from vision_decode.device.threaded import ThreadedDevice
from vision_decode.errors import InvalidRequest


def open_device(name: str) -> Device:
    if name in ("auto", "cpu"):
        return ThreadedDevice()
    raise InvalidRequest(f"unknown device {name!r}; use auto or cpu")
