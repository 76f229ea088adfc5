"""Worker threads, several Python threads, forks, interrupts and `stop`."""

import gc
import os
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import workbench as wb
from tests.vm.programs import SPIN, assert_same, floats, machine
from workbench.vm.layout import Exit
from workbench.vm.runtime import bindings

PRODUCT = "def @main(%x: Tensor[(300, 200), float32]) { tanh(nn.dense(%x, %x, units=None) / 100f) }"


def product(x):
    return np.tanh(x @ x.T / 100)


def interrupt(run):
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            threading.Timer(0.1, signal.raise_signal, [signal.SIGINT]).start()
            run()
    finally:
        signal.signal(signal.SIGINT, previous)


def workers():
    return {thread for thread in threading.enumerate() if thread.name == "workbench-vm-worker"}


@pytest.mark.parametrize("threads", [2, 5])
def test_threads_give_the_same_result(threads):
    running = machine(PRODUCT, None, threads)
    for seed in range(20):
        assert_same(running.invoke("main", floats(300, 200, seed=seed)), product(floats(300, 200, seed=seed)))


def test_a_failure_in_any_part_is_reported():
    running = machine("def @main(%x: Tensor[(400000), int32]) { %x / %x }", threads=3)
    for position in (0, 200_000, 399_999):
        with pytest.raises(wb.ExecutionError, match="division by zero"):
            running.invoke("main", (np.arange(400_000) != position).astype(np.int32))


@pytest.mark.skipif(not hasattr(time, "pthread_getcpuclockid"), reason="needs a clock for each thread")
def test_workers_work_then_sleep_and_end_with_their_machine():
    others, running = workers(), machine(PRODUCT, threads=2)
    for _ in range(50):
        running.invoke("main", floats(300, 200))
    (worker,) = workers() - others
    clock = time.pthread_getcpuclockid(worker.ident)
    time.sleep(0.2)
    used = time.clock_gettime(clock)
    time.sleep(0.2)
    assert used > 0.001
    assert time.clock_gettime(clock) - used < 0.02
    del running
    gc.collect()
    worker.join(10)
    assert not worker.is_alive()


@pytest.mark.parametrize("is_shared", [False, True], ids=["own_machines", "one_machine"])
def test_python_threads_run_at_once(is_shared):
    first = machine(PRODUCT, None, threads=2)
    machines = [first, first if is_shared else wb.vm.VirtualMachine(first.executable, threads=2)]

    def run(seed):
        x = floats(300, 200, seed=seed)
        for _ in range(20):
            assert_same(machines[seed].invoke("main", x), product(x))

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(run, range(2)))


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_can_use_its_parents_machine():
    running, x = machine(PRODUCT, threads=2), floats(300, 200)
    expected = running.invoke("main", x)
    if (child := os.fork()) == 0:
        try:
            os._exit(0 if np.array_equal(running.invoke("main", x), expected) and workers() else 1)
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0


def test_an_interrupt_leaves_the_machine_usable():
    running = machine(SPIN)
    running.invoke("main", 0)
    interrupt(lambda: running.invoke("main", 1))
    assert running.invoke("main", 0) == 7


def test_stop_ends_a_run_from_another_thread():
    running = machine(SPIN)
    with ThreadPoolExecutor(1) as pool:
        run = pool.submit(running.invoke, "main", 1)
        while not run.done():
            time.sleep(0.05)
            running.stop()
    with pytest.raises(wb.ExecutionError, match="stopped"):
        run.result()
    assert running.invoke("main", 0) == 7


def test_a_long_kernel_can_be_interrupted_in_the_middle(monkeypatch):
    monkeypatch.setattr(bindings, "_WORK_BETWEEN_INTERRUPTS", 4_000_000)
    x = floats(300, 200)
    session = machine("def @main(%x: Tensor[(300, 200), float32]) { nn.dense(%x, %x, units=None) }").debug("main", x)
    pauses = 0
    while session._core.advance(fuel=1) is not Exit.FINISHED:
        pauses += session._core.state.next_launch > 0
    assert pauses >= 8
    assert_same(session._core.result(), x @ x.T)


def test_an_interrupt_only_pauses_a_session():
    session = machine(SPIN).debug("main", 1)
    interrupt(session.resume)
    session.step()
    assert (session.state, session.read(0)) == ("paused", 1)
