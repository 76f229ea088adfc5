"""The child's side of `child_process.py`. It is a script that imports nothing of ours, so that it starts quickly."""

import faulthandler
import functools
import importlib
import os
import pickle
import runpy
import signal
import sys
import traceback
from contextlib import suppress

_run_script = functools.cache(runpy.run_path)


def answer(folder: str, request: bytes) -> bytes:
    try:
        os.chdir(folder)
        function, args = pickle.loads(request)
        if isinstance(function, tuple):
            function = _run_script(str(function[0]))[function[1]]
        return pickle.dumps((function(*args), None))
    except (Exception, SystemExit) as error:
        return pickle.dumps((None, (type(error).__name__, str(error), traceback.format_exc())))


def main() -> None:
    # The pipes move out of the way, since the code that we call may print or read where it likes.
    requests, replies = open(os.dup(0), "rb"), open(os.dup(1), "wb")  # noqa: SIM115 (open for good)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    faulthandler.enable()
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent decides.
    for module in sys.argv[1:]:
        with suppress(ImportError):  # The call that needs it will say so.
            importlib.import_module(module)
    while requests.peek(1):
        sys.path[:], folder, request = pickle.load(requests)
        replies.write(answer(folder, request))
        replies.flush()


if __name__ == "__main__":
    main()
