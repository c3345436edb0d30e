"""What the kit checks and times. Both ends make the same weights from a formula.

The weights repeat with a prime period, so that bundles of any size pack into a few megabytes.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor, nn

import networks

PERIOD = 8191
ROWS, ROW_LENGTH = 8192, 4096  # Several times the L2 cache.
MATRIX_SIDE = 4096


def fill(module: nn.Module) -> nn.Module:
    steps = torch.arange(PERIOD)
    pool = (steps**3 % PERIOD).float() / (PERIOD / 2) - 1
    with torch.no_grad():
        for number, (name, weight) in enumerate(module.named_parameters()):
            values = pool.roll(97 * number).repeat(weight.numel() // PERIOD + 1)[: weight.numel()]
            if weight.dim() > 1:
                values *= (3 / weight[0].numel()) ** 0.5
            else:
                values = values / 8 + name.endswith("weight")
            weight.copy_(values.view_as(weight))
    return module.eval()


class RmsNorm(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.empty(ROW_LENGTH))

    def forward(self, x: Tensor) -> Tensor:
        return x * torch.rsqrt((x * x).mean(-1, keepdim=True) + 1e-6) * self.weight


class MatMul(nn.Module):
    def forward(self, a: Tensor, b: Tensor) -> Tensor:
        return a @ b


def rows() -> tuple[Tensor, ...]:
    return (torch.randn(ROWS, ROW_LENGTH),)


def matrices(side: int) -> tuple[Tensor, ...]:
    return tuple(torch.randn(side, side).half() for _ in range(2))


def tokens(count: int) -> tuple[Tensor, ...]:
    mask = (torch.arange(count) < count - 5).long()
    return torch.randint(networks.VOCABULARY, (1, count)), mask[None]


def image(side: int) -> tuple[Tensor, ...]:
    return (torch.randn(1, 3, side, side),)


@dataclass
class Case:
    make: Callable[[], nn.Module]
    inputs: Callable[[], tuple[Tensor, ...]]
    flags: tuple[str, ...] = ()
    tolerance: float = 1e-4

    def module(self) -> nn.Module:
        return fill(self.make())

    @property
    def tf32(self) -> bool:
        return "--precision=tf32" in self.flags


NETWORKS = {
    "bert": Case(partial(networks.Bert, 12, 768, 128), partial(tokens, 128)),
    "resnet50": Case(partial(networks.resnet, [3, 4, 6, 3], 64), partial(image, 224)),
    "small_bert": Case(partial(networks.Bert, 2, 128, 40), partial(tokens, 40)),
    "small_resnet": Case(partial(networks.resnet, [1, 2], 16), partial(image, 40)),
}
CASES = {
    "softmax": Case(partial(nn.Softmax, -1), rows),
    "layer_norm": Case(partial(nn.LayerNorm, ROW_LENGTH), rows),
    "rms_norm": Case(RmsNorm, rows),
    "rms_norm_unfused": Case(RmsNorm, rows, ("--no-fuse",)),
    "matmul": Case(MatMul, partial(matrices, MATRIX_SIDE), tolerance=1e-2),
    "small_matmul": Case(MatMul, partial(matrices, 200), tolerance=1e-2),
    **NETWORKS,
    **{
        f"{name}_tf32": Case(case.make, case.inputs, ("--precision=tf32",), 1e-2)
        for name, case in NETWORKS.items()
    },
}
