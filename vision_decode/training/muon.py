"""The Muon optimiser, in a dtype of the caller's choice.

torch's own always works in bfloat16, which takes a third of a training step on a processor that emulates it.
"""

from collections.abc import Iterable

import torch
from torch import Tensor

_MOMENTUM = 0.9
_WEIGHT_DECAY = 0.1
_ITERATIONS = 4
_POLYNOMIAL = (3.4445, -4.775, 2.0315)  # each pass moves every singular value towards 1


class Muon(torch.optim.Optimizer):
    """Steps are as large as AdamW's at the same learning rate."""

    def __init__(self, matrices: Iterable[Tensor], dtype: torch.dtype) -> None:
        super().__init__(matrices, {"lr": 1e-3})
        self._dtype = dtype
        for matrix in self.param_groups[0]["params"]:
            self.state[matrix]["velocity"] = torch.zeros_like(matrix)

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        (group,) = self.param_groups
        for matrix in group["params"]:
            if matrix.grad is None:
                continue
            velocity = self.state[matrix]["velocity"]
            ahead = matrix.grad.lerp(velocity.lerp_(matrix.grad, 1 - _MOMENTUM), _MOMENTUM)
            matrix.mul_(1 - group["lr"] * _WEIGHT_DECAY)
            matrix.sub_(_orthogonalised(ahead.to(self._dtype)), alpha=group["lr"] * 0.2 * max(matrix.shape) ** 0.5)


def _orthogonalised(matrix: Tensor) -> Tensor:
    if len(matrix) > matrix.shape[1]:
        return _orthogonalised(matrix.T).T
    linear, cubic, quintic = _POLYNOMIAL
    x: Tensor = matrix / matrix.norm().clamp(min=1e-7)
    for _ in range(_ITERATIONS):
        gram = x @ x.T
        x = x.addmm(gram.addmm(gram, gram, beta=cubic, alpha=quintic), x, beta=linear)
    return x
