import math
import os
import signal
import subprocess
import sys
import threading
import time

import psutil
import pytest

from workbench.child_process import ChildCrash, ChildError, ChildProcess, ChildTimeout

SCRIPT = """
import ctypes, os, sys

def crash():
    print("last words", file=sys.stderr, flush=True)
    ctypes.string_at(0)

def chatter():
    os.write(1, b"noise")
    return sys.stdin.read()

def hold_the_gil():
    open("started", "w").close()
    sum(range(10**15))
"""


@pytest.fixture
def child():
    child = ChildProcess()
    yield child
    child.stop()


@pytest.fixture
def script(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "script.py").write_text(SCRIPT)
    return tmp_path / "script.py"


def soon(condition):
    deadline = time.monotonic() + 60
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.02)
    return condition()


def has_ended(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_one_process_serves_every_call_in_our_folder(child, tmp_path, monkeypatch):
    assert child.call(os.getpid) == child.call(os.getpid, timeout=60) != os.getpid()
    monkeypatch.chdir(tmp_path)
    assert child.call(os.getcwd) == os.getcwd()


def test_exception_comes_with_its_traceback_and_spares_the_process(child):
    pid = child.call(os.getpid)
    with pytest.raises(ChildError, match=r"^ValueError: ") as caught:
        child.call(math.sqrt, -1)
    assert caught.value.traceback.startswith("Traceback")
    with pytest.raises(ChildError, match="pickle"):
        child.call(threading.Lock)
    assert child.call(os.getpid) == pid


def test_printing_and_reading_do_not_disturb_the_protocol(child, script):
    assert child.call((script, "chatter")) == ""


def test_crash_names_its_signal_and_the_next_call_works(child, script):
    with pytest.raises(ChildCrash, match="Segmentation fault") as caught:
        child.call((script, "crash"))
    assert "last words" in caught.value.traceback
    assert child.call(abs, -2) == 2


def test_timeout_kills_the_process(child, script):
    pid = child.call(os.getpid)
    with pytest.raises(ChildTimeout):
        child.call((script, "hold_the_gil"), timeout=0.1)
    assert has_ended(pid)
    assert child.call(abs, -2) == 2


def test_interrupt_kills_the_process(child, script, request):
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell's background job ignores it.
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, inherited))
    pid, main = child.call(os.getpid), threading.get_ident()
    threading.Thread(
        target=lambda: soon(script.with_name("started").exists) and signal.pthread_kill(main, signal.SIGINT)
    ).start()
    with pytest.raises(KeyboardInterrupt):
        child.call((script, "hold_the_gil"))
    assert has_ended(pid)


def test_process_outlives_the_thread_that_started_it(child):
    pids = []
    thread = threading.Thread(target=lambda: pids.append(child.call(os.getpid)))
    thread.start()
    thread.join()
    assert [child.call(os.getpid)] == pids


def test_process_that_holds_the_gil_dies_with_a_killed_parent(script):
    code = """if True:
        import os
        from workbench.child_process import ChildProcess
        child = ChildProcess()
        print(child.call(os.getpid), flush=True)
        child.call(("script.py", "hold_the_gil"))"""
    with subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE) as parent:
        try:
            pid = int(parent.stdout.readline())
            assert soon(script.with_name("started").exists)
        finally:
            parent.kill()
    if not soon(lambda: has_ended(pid)):
        os.kill(pid, signal.SIGKILL)
        pytest.fail("the child outlived its parent")
