"""What a backend is, and finding one by name."""

import importlib
import pkgutil
import sys
from collections.abc import Callable, Iterable, Sequence
from typing import Any, ClassVar

import numpy as np

from workbench.errors import WorkbenchError
from workbench.ir import Array, Call, IRModule, get_op


class Backend:
    """Something that runs operators. Subclass it with a `name`, `supports` and `compile`.

    A backend whose tensors are not NumPy arrays also overrides `to_device`, `to_host` and `create_tensor`.
    """

    name: str = "backend"
    _classes: ClassVar[dict[str, type["Backend"]]] = {}

    def __init_subclass__(cls) -> None:
        if isinstance(name := vars(cls).get("name"), str):
            Backend._classes[name] = cls

    def supports(self, call: Call) -> bool:
        """Whether it can run this typed call of an operator."""
        raise NotImplementedError(f"{type(self).__name__} must override supports")

    def compile(self, module: IRModule) -> Callable[..., Any]:
        """A function that takes this backend's tensors for `main`'s parameters, and gives one or a tuple of them."""
        raise NotImplementedError(f"{type(self).__name__} must override compile")

    def to_device(self, array: Array) -> Any:
        return array

    def to_host(self, tensor: Any) -> Array:
        return np.asarray(tensor)

    def create_tensor(self, dtype: str, shape: Sequence[int]) -> Any:
        """A tensor of zeros in this backend's memory."""
        return self.to_device(np.zeros(shape, dtype))

    def __repr__(self) -> str:
        return f"<backend {self.name}>"


def create(name: str, **options: Any) -> Backend:
    """A new backend of the class that has this `name`, one of ours or a user's own."""
    for file in pkgutil.iter_modules(sys.modules["workbench.backends"].__path__, "workbench.backends."):
        importlib.import_module(file.name)  # So that a new backend is one new file.
    if name not in Backend._classes:
        raise WorkbenchError(f"there is no backend named {name}; there are: {', '.join(sorted(Backend._classes))}")
    try:
        return Backend._classes[name](**options)
    except TypeError as error:
        raise WorkbenchError(f"cannot create the backend {name}: {error}") from error


def as_backend(backend: Backend | str) -> Backend:
    if isinstance(backend, str):
        return create(backend)
    if not isinstance(backend, Backend):
        raise WorkbenchError(f"{backend!r} is neither a Backend object nor the name of one")
    return backend


class Restricted(Backend):
    """`backend`, limited to the operators named in `allowed`, or to the calls for which `allowed(call)` holds."""

    def __init__(self, backend: Backend | str, allowed: Iterable[str] | Callable[[Call], bool]) -> None:
        self.backend = as_backend(backend)
        self.name = self.backend.name
        if callable(allowed):
            self._allows = allowed
        else:
            names = {get_op(name).name for name in ([allowed] if isinstance(allowed, str) else allowed)}
            self._allows = lambda call: call.op_name in names

    def supports(self, call: Call) -> bool:
        return bool(self._allows(call)) and self.backend.supports(call)

    def compile(self, module: IRModule) -> Callable[..., Any]:
        return self.backend.compile(module)

    def to_device(self, array: Array) -> Any:
        return self.backend.to_device(array)

    def to_host(self, tensor: Any) -> Array:
        return self.backend.to_host(tensor)

    def create_tensor(self, dtype: str, shape: Sequence[int]) -> Any:
        return self.backend.create_tensor(dtype, shape)


def labelled(backends: Iterable[Backend | str]) -> dict[str, Backend]:
    """The backends by the labels that a placed program uses: their names, with `#2` and so on for a repeat."""
    found: dict[str, Backend] = {}
    for backend in map(as_backend, backends):
        repeats = sum(each.name == backend.name for each in found.values())
        found[f"{backend.name}#{repeats + 1}" if repeats else backend.name] = backend
    if not found:
        raise WorkbenchError("the list of backends is empty; give at least one")
    return found
