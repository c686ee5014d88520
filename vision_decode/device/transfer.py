"""Small copies to the device from inside launched work."""

import torch
from torch import Tensor


def pinned_for(tensor: Tensor, device: torch.device) -> Tensor:
    """A copy to a GPU from ordinary memory may wait for the stream. One from pinned memory never does."""
    return tensor.pin_memory() if device.type == "cuda" else tensor


def to_device(tensor: Tensor, device: torch.device) -> Tensor:
    """Does not wait. torch keeps the pinned block from reuse until the copy is done."""
    return pinned_for(tensor, device).to(device, non_blocking=True)
