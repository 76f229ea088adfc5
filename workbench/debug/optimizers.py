"""Other people's optimisers, each a function that gives its steps as passes. Their front ends define them."""

from collections.abc import Callable

from workbench.debug.frontend import frontends
from workbench.transform import Pass

NAMES: dict[str, Callable[..., list[Pass]]] = {name: fn for each in frontends() for name, fn in each.optimizers.items()}

__all__ = sorted(NAMES)


def __getattr__(name: str) -> Callable[..., list[Pass]]:
    if name not in NAMES:
        raise AttributeError(f"there is no optimiser named {name}; there are: {', '.join(NAMES)}")
    return NAMES[name]


def __dir__() -> list[str]:
    return __all__
