"""Random PyTorch programs to fuzz with. They are made of the shapes of code that graph passes look for."""

from collections.abc import Callable
from random import Random
from typing import Any

import torch
from torch.nn import functional

_SIZES = (1, 2, 3, 4, 6)
_NUMBERS = (0, 1, -1, 2, 0.0, 1.0, 0.5, -0.25, 3.0, 1e-3)
_UNARY = (
    *(torch.abs, torch.neg, torch.relu, torch.sigmoid, torch.tanh, torch.sin, torch.erf, torch.clone),
    *(functional.gelu, functional.silu, functional.hardtanh, functional.leaky_relu, torch.t),
)
_BINARY = (torch.add, torch.sub, torch.mul, torch.maximum, torch.minimum)


def random_program(seed: int) -> Any:
    """An `ExportedProgram` on float32 matrices. The same seed gives the same program."""
    random, generator = Random(seed), torch.Generator().manual_seed(seed)
    shape = random.choice(_SIZES), random.choice(_SIZES)
    inputs = tuple(torch.randn(shape, generator=generator) for _ in range(2))
    module = _RandomModule(seed)
    with torch.no_grad():
        module(*inputs)  # It makes its weights on this first call.
    return torch.export.export(module, inputs)


class _RandomModule(torch.nn.Module):  # type: ignore[misc]
    """Each call makes the same random choices."""

    def __init__(self, seed: int) -> None:
        super().__init__()
        self.seed, self.weights = seed, torch.nn.ParameterList()

    def forward(self, x: Any, y: Any) -> tuple[Any, ...]:
        random, values, places = Random(self.seed), [x, y], iter(range(2**16))

        def weight(*shape: int) -> Any:
            if (place := next(places)) == len(self.weights):
                self.weights.append(torch.randn(shape, generator=torch.Generator().manual_seed(self.seed + place + 1)))
            return self.weights[place]

        unused = set[int]()
        for _ in range(random.randint(3, 10)):
            value = values[place := random.choice(range(len(values))[-3:])]
            unused = unused - {place} | {len(values)}
            other = random.choice([each for each in values if each.shape == value.shape])
            values.append(_random_step(random, value, other, weight))
        return tuple(values[at] for at in range(2, len(values)) if at in unused or random.random() < 0.2)


def _random_step(random: Random, x: Any, y: Any, weight: Callable[..., Any]) -> Any:
    """A new matrix from two that have one shape."""
    (rows, columns), axis, number, size = x.shape, random.randrange(2), random.choice(_NUMBERS), random.choice(_SIZES)
    unary, binary = random.choice(_UNARY), random.choice(_BINARY)
    steps: list[Callable[[], Any]] = [
        lambda: unary(x),
        lambda: binary(x, y),
        lambda: binary(x, weight(columns)),
        lambda: binary(x, torch.full_like(x, number)),
        lambda: random.choice(_BINARY[:3])(x, number),
        lambda: x / (number or 4),
        lambda: x.clamp(min=number),
        lambda: torch.where(x > number, x, y),
        lambda: functional.linear(x, weight(size, columns), weight(size)),
        lambda: torch.add(x @ weight(columns, columns), y, alpha=number),
        lambda: torch.addmm(y, x, weight(columns, columns), beta=number),
        lambda: (x @ y.t() * 0.5).softmax(-1) @ y,
        lambda: functional.layer_norm(x, [columns], weight(columns), weight(columns)),
        lambda: (x * number).softmax(axis),
        lambda: random.choice((torch.sum, torch.mean, torch.amax))(x, axis, keepdim=True),
        lambda: x.cumsum(axis),
        lambda: x.reshape(columns, rows),
        lambda: torch.cat([x, y], axis).narrow(axis, random.randrange(2), x.shape[axis]),
        lambda: torch.cat(random.sample(parts := x.split(2, axis), len(parts)), axis),
        lambda: x.flip(axis),
        lambda: x.clone().mul_(y).relu_(),
    ]
    return random.choice(steps)()
