"""Running a snapshot on its backend, in a child process if the backend asks for one."""

import pickle
import uuid
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from workbench.analysis import infer_types
from workbench.analysis.cost import op_calls
from workbench.backends import Backend
from workbench.child_process import ChildCrash, ChildError, ChildProcess, ChildTimeout
from workbench.debug.frontend import Artefact
from workbench.debug.snapshot import Snapshot
from workbench.errors import WorkbenchError
from workbench.interpreter.values import Value, map_tensors, owned_result
from workbench.ir import IRModule
from workbench.limits import limits
from workbench.wording import reason_of

_worker = ChildProcess()
_loaded: dict[str, Callable[[Sequence[Value]], Value]] = {}  # In the child.
_KEPT = 2  # The two sides of a comparison.


class Unsupported(WorkbenchError):
    """The backend does not claim to run this program."""


class RunFailure(WorkbenchError):
    def __init__(self, reason: str, is_crash: bool = False) -> None:
        super().__init__(reason)
        self.is_crash = is_crash
        """Whether the process died or hung."""


class Runner:
    """A program that a backend has loaded. Making one raises `Unsupported` or `RunFailure`, and a call the latter."""

    def __init__(self, snapshot: Snapshot, backend: Backend) -> None:
        self._backend, self._key = backend, uuid.uuid4().hex
        self._program = snapshot.module, snapshot.artefact
        if not backend.isolate:
            self._refuse(self._call(_unsupported, backend, snapshot.module))
            self._run = self._call(_load, backend, *self._program)
            return
        try:
            pickle.dumps(backend)
        except (pickle.PicklingError, AttributeError, TypeError) as error:
            raise Unsupported(f"it cannot be sent to another process; define it in a module ({error})") from error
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
                return _worker.call(function, *args, timeout=limits.tool_seconds)
            return function(*args)
        except (ChildCrash, ChildTimeout) as error:
            raise RunFailure(str(error), is_crash=True) from error
        except ChildError as error:
            raise RunFailure(error.message) from error
        except Exception as error:
            raise RunFailure(reason_of(error)) from error

    def _refuse(self, operator: str | None) -> None:
        if operator:
            raise Unsupported(f"it does not support this program's {operator}")


def _unsupported(backend: Backend, module: IRModule) -> str | None:
    calls = op_calls(infer_types(module))  # Pickling drops the types.
    return next((call.op_name for call in calls if not backend.supports(call)), None)


def _load(backend: Backend, module: IRModule, artefact: Artefact | None) -> Callable[[Sequence[Value]], Value]:
    snapshot = Snapshot(module, artefact)
    is_whole = artefact is not None and artefact.frontend in backend.formats
    compiled = backend.load(snapshot.frontend.restore(snapshot)) if is_whole else backend.compile(infer_types(module))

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
