"""The worker's side: answer each request on standard input until that closes."""

import faulthandler
import functools
import os
import pickle
import runpy
import signal
import sys
import traceback
from typing import Any

import onnx

_script = functools.cache(runpy.run_path)


def answer(request: bytes) -> tuple[Any, ...]:
    try:
        function, data, args = pickle.loads(request)
        if isinstance(function, tuple):
            function = _script(function[0])[function[1]]
        if data is None:
            return "value", function(*args)
        model = onnx.load_from_string(data)
        result = function(model, *args)
        if result is None or isinstance(result, onnx.ModelProto):
            changed = (model if result is None else result).SerializeToString()
            return "model", None if changed == data else changed
        return "value", result
    except (Exception, SystemExit) as error:
        return "error", type(error).__name__, str(error), traceback.format_exc()


def main() -> None:
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # Native code prints where it likes.
    faulthandler.enable()
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent hears it too, and decides.
    while sys.stdin.buffer.peek(1):  # type: ignore[union-attr]
        sys.path[:], request = pickle.load(sys.stdin.buffer)
        pickle.dump(answer(request), replies)
        replies.flush()


if __name__ == "__main__":
    main()
