"""Running a snapshot on its backend, in a child process if the backend asks for one."""

import io
import pickle
import uuid
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from workbench.analysis import infer_types
from workbench.analysis.cost import op_calls
from workbench.backends import Backend, Restricted
from workbench.child_process import ChildCrash, ChildError, ChildProcess, ChildTimeout
from workbench.debug.frontend import Artefact
from workbench.debug.snapshot import Snapshot
from workbench.errors import WorkbenchError
from workbench.interpreter.values import Value, map_tensors, owned_result
from workbench.ir import Array, Constant, IRModule
from workbench.limits import limits
from workbench.numerics.mapping import MappedFile, check_unchanged, mapped_file
from workbench.wording import reason_of

_worker = ChildProcess()
_loaded: dict[str, Callable[[Sequence[Value]], Value]] = {}  # In the child.
_KEPT = 2  # The two sides of a comparison.


class CannotTry(WorkbenchError):
    """The backend does not claim to run this program."""


class RunFailure(WorkbenchError):
    def __init__(self, reason: str, is_crash: bool = False) -> None:
        super().__init__(reason)
        self.is_crash = is_crash
        """Whether the process died or hung."""


class LoadedProgram:
    """A program that a backend has loaded. Making one raises `CannotTry` or `RunFailure`, and a call the latter."""

    def __init__(self, snapshot: Snapshot, backend: Backend) -> None:
        while type(backend) is Restricted:  # Its rule is applied here, so that it need not go to another process.
            self._refuse(next((call.op_name for call in op_calls(snapshot.module) if not backend.allows(call)), None))
            backend = backend.backend
        self._backend, self._key = backend, uuid.uuid4().hex
        self._program = snapshot.module, snapshot.artefact
        self._weights = [each.data for each in snapshot.flow.exprs if isinstance(each, Constant)]
        if not backend.isolate:
            self._refuse(self._call(_unsupported, backend, snapshot.module))
            self._run = self._call(_load, backend, *self._program)
            return
        try:
            pickle.dumps(backend)
        except (pickle.PicklingError, AttributeError, TypeError) as error:
            raise CannotTry(f"it cannot be sent to another process; define it in a module ({error})") from error
        try:
            self._call(_keep, self._key, backend, *self._program)
        except RunFailure as failure:  # Asking first would load each call on its own.
            self._refuse(None if failure.is_crash else self._call(_unsupported, backend, snapshot.module))
            raise

    def __call__(self, values: Sequence[Value]) -> Value:
        if not self._backend.isolate:
            return self._call(self._run, values)
        if (reply := self._call(_run_kept, self._key, values)) is None:  # The child was started again.
            self._call(_keep, self._key, self._backend, *self._program)
            reply = self._call(_run_kept, self._key, values)
        return reply[0]

    def _call(self, function: Callable[..., Any], *args: Any) -> Any:
        try:
            if self._backend.isolate:
                return _worker.call(_call_pickled, function, _pickled(args), timeout=limits.tool_seconds)
            return function(*args)
        except (ChildCrash, ChildTimeout) as error:
            raise RunFailure(str(error), is_crash=True) from error
        except ChildError as error:
            raise RunFailure(error.message) from error
        except Exception as error:
            raise RunFailure(reason_of(error)) from error
        finally:
            check_unchanged(self._weights)  # If a weight file has changed, the backend is not to blame.

    def _refuse(self, operator: str | None) -> None:
        if operator:
            raise CannotTry(f"it does not support this program's {operator}")


class _ReferencePickler(pickle.Pickler):
    """Writes a mapped weight as its place in its file, which the child then maps too."""

    def reducer_override(self, value: Any) -> Any:
        file = mapped_file(value) if isinstance(value, np.ndarray) and value.flags.c_contiguous else None
        if file and file.is_in_place:
            return _mapped_array, (file.path, file.offset_of(value), value.dtype, value.shape)
        return NotImplemented


def _pickled(value: Any) -> bytes:
    _ReferencePickler(data := io.BytesIO(), pickle.HIGHEST_PROTOCOL).dump(value)
    return data.getvalue()


def _mapped_array(path: Path, offset: int, dtype: Any, shape: tuple[int, ...]) -> Array:
    with path.open("rb") as file:
        return MappedFile.of(file).array(offset, dtype, shape)


def _call_pickled(function: Callable[..., Any], args: bytes) -> Any:
    return function(*pickle.loads(args))


def _unsupported(backend: Backend, module: IRModule) -> str | None:
    calls = op_calls(infer_types(module))  # Pickling drops the types.
    return next((call.op_name for call in calls if not backend.supports(call)), None)


def _load(backend: Backend, module: IRModule, artefact: Artefact | None) -> Callable[[Sequence[Value]], Value]:
    snapshot = Snapshot(module, artefact)
    is_whole = artefact is not None and artefact.frontend in backend.formats
    compiled = snapshot.frontend.load_on(backend, snapshot) if is_whole else backend.compile(infer_types(module))

    def to_device(leaf: Any) -> Any:
        return backend.to_device(np.array(leaf)) if isinstance(leaf, np.ndarray) else leaf

    def to_host(leaf: Any) -> Any:
        return leaf if leaf is None or isinstance(leaf, list | dict) or callable(leaf) else backend.to_host(leaf)

    return lambda values: owned_result(map_tensors(compiled(*map_tensors(tuple(values), to_device)), to_host))


def _keep(key: str, backend: Backend, module: IRModule, artefact: Artefact | None) -> None:
    for stale in list(_loaded)[: 1 - _KEPT]:
        del _loaded[stale]
    _loaded[key] = _load(backend, module, artefact)


def _run_kept(key: str, values: Sequence[Value]) -> tuple[Value] | None:
    return (_loaded[key](values),) if key in _loaded else None
