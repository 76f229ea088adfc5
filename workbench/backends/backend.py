"""What a backend is, and finding one by name."""

import importlib
import pkgutil
import sys
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, ClassVar

import numpy as np

from workbench.errors import WorkbenchError
from workbench.extras import load_plugin, plugin_names
from workbench.ir import Array, Call, IRModule, get_op


class Backend:
    """Something that runs operators. Subclass it with a `name`, `supports` and `compile`.

    A backend whose tensors are not NumPy arrays also overrides `to_device`, `to_host` and `create_tensor`.
    """

    name: str = "backend"
    formats: tuple[str, ...] = ()
    """The formats, such as `"ONNX"`, whose programs `load` takes whole."""
    isolate: bool = False
    """Whether a comparison runs it in another process, where a segfault is only a verdict. It must then pickle."""
    saved_options: tuple[str, ...] = ()
    """The options that a saved trace may hold. Anyone may have written that file, so none may name a path or code."""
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

    def load(self, program: Any) -> Callable[..., Any]:
        """As `compile`, for the user's own program in one of `formats`, such as a `ModelProto`."""
        raise NotImplementedError(f"{type(self).__name__} names formats, so it must override load")

    def to_device(self, array: Array) -> Any:
        """Copy a NumPy array to this backend's memory. The default returns it as it is."""
        return array

    def to_host(self, tensor: Any) -> Array:
        """One of this backend's tensors as a NumPy array."""
        return np.asarray(tensor)

    def create_tensor(self, dtype: str, shape: Sequence[int]) -> Any:
        """A tensor of zeros in this backend's memory."""
        return self.to_device(np.zeros(shape, dtype))

    def __repr__(self) -> str:
        return f"<backend {self.name}>"


def create(name: str, **options: Any) -> Backend:
    """A new backend of the class that has this `name`, one of ours, a user's own, or another package's."""
    maker = backend_class(name)
    try:
        return maker(**options)
    except TypeError as error:
        raise WorkbenchError(f"cannot create the backend {name}: {error}") from error


def backend_class(name: str) -> type[Backend]:
    for file in pkgutil.iter_modules(sys.modules["workbench.backends"].__path__, "workbench.backends."):
        importlib.import_module(file.name)  # So that a new backend is one new file.
    if name not in (known := {*Backend._classes, *plugin_names("backends")}):
        raise WorkbenchError(f"there is no backend named {name}; there are: {', '.join(sorted(known))}")
    maker = Backend._classes.get(name) or load_plugin("backends", name)
    if not (isinstance(maker, type) and issubclass(maker, Backend)):
        raise WorkbenchError(f"the entry point {name} in workbench.backends is no subclass of Backend")
    return maker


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
        self.name, self.formats = self.backend.name, self.backend.formats
        if callable(allowed):
            self.allows = allowed
        else:
            names = {get_op(name).name for name in ([allowed] if isinstance(allowed, str) else allowed)}
            self.allows, self.isolate = partial(_is_among, names), self.backend.isolate

    def supports(self, call: Call) -> bool:
        return bool(self.allows(call)) and self.backend.supports(call)

    def compile(self, module: IRModule) -> Callable[..., Any]:
        return self.backend.compile(module)

    def load(self, program: Any) -> Callable[..., Any]:
        return self.backend.load(program)

    def to_device(self, array: Array) -> Any:
        return self.backend.to_device(array)

    def to_host(self, tensor: Any) -> Array:
        return self.backend.to_host(tensor)

    def create_tensor(self, dtype: str, shape: Sequence[int]) -> Any:
        return self.backend.create_tensor(dtype, shape)


def _is_among(names: set[str], call: Call) -> bool:
    return call.op_name in names


def labelled(backends: Iterable[Backend | str]) -> dict[str, Backend]:
    """The backends by the labels that a placed program uses: their names, with `#2` and so on for a repeat."""
    found: dict[str, Backend] = {}
    for backend in map(as_backend, backends):
        repeats = sum(each.name == backend.name for each in found.values())
        found[f"{backend.name}#{repeats + 1}" if repeats else backend.name] = backend
    if not found:
        raise WorkbenchError("the list of backends is empty; give at least one")
    return found
