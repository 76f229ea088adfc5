"""Running optimisers and ONNX Runtime in a process of their own, so that a segfault there is an error here."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from workbench.child_process import ChildProcess

STANDALONE = Path(__file__).parent / "standalone"

_worker = ChildProcess(preload=["onnx"])


def call_script(script: str, name: str, *args: Any) -> Any:
    """Call a function of one of the scripts in `standalone`. Raises `ChildError`."""
    return _worker.call((STANDALONE / f"{script}.py", name), *args)


def call_on_model(function: Callable[..., Any] | tuple[str, str], model: bytes, *args: Any) -> Any:
    """Call a function, or a script's, on a serialised model. A model comes back serialised, or as None if unchanged."""
    if isinstance(function, tuple):
        function = str(STANDALONE / f"{function[0]}.py"), function[1]
    return call_script("serve", "on_model", function, model, *args)
