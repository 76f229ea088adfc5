"""Running the parts of a launch on several threads.

Parts are claimed, not assigned, and the machine's own thread claims them too. So a launch ends even if every
worker is slow to wake, or is gone after a fork.
"""

import ctypes

from workbench.vm.layout import Pool, Worker
from workbench.vm.native.intrinsics import (
    atomic_add,
    atomic_load,
    atomic_swap,
    call_1,
    call_2,
    call_kernel,
    compare_and_swap,
    jitted,
    launch_at,
    pause,
    pool_at,
    worker_at,
)

_SPINS_BEFORE_SLEEP = 30_000  # Around a millisecond, which bridges the serial kernels between parallel ones.
_UNCLAIMED, _UNFINISHED, _IS_DISMISSED = Pool.unclaimed.offset, Pool.unfinished.offset, Pool.is_dismissed.offset
_IS_ASLEEP, _WORKER_BYTES = Worker.is_asleep.offset, ctypes.sizeof(Worker)


@jitted
def _run_unclaimed(pool: int) -> None:
    left = atomic_load(pool + _UNCLAIMED)
    while left > 0:
        if compare_and_swap(pool + _UNCLAIMED, left, left - 1):
            launch = launch_at(pool_at(pool).launch)
            status = call_kernel(launch.kernel, launch.words + (launch.parts - left) * launch.stride)
            if status:
                pool_at(pool).status = status
            atomic_add(pool + _UNFINISHED, -1)
        left = atomic_load(pool + _UNCLAIMED)


@jitted
def _wake(pool: int) -> None:
    for index in range(pool_at(pool).worker_count):
        worker = pool_at(pool).workers + index * _WORKER_BYTES
        if atomic_load(worker + _IS_ASLEEP) and atomic_swap(worker + _IS_ASLEEP, 0):
            call_1(pool_at(pool).release, worker_at(worker).lock)


@jitted
def run_launch(pool: int, launch: int) -> int:
    """Run all parts, and give a status that is not OK if any part's is."""
    parts = launch_at(launch).parts
    if parts == 1:
        return int(call_kernel(launch_at(launch).kernel, launch_at(launch).words))
    shared = pool_at(pool)
    shared.launch = launch
    shared.status = 0
    shared.unfinished = parts
    atomic_swap(pool + _UNCLAIMED, parts)
    _wake(pool)
    _run_unclaimed(pool)
    while atomic_load(pool + _UNFINISHED):
        pause()
    return int(shared.status)


@jitted
def work(pool: int, worker: int) -> None:
    """A worker thread's loop: run parts, spin for a while, and then sleep until woken or dismissed."""
    spins = _SPINS_BEFORE_SLEEP
    while not atomic_load(pool + _IS_DISMISSED):
        if atomic_load(pool + _UNCLAIMED) > 0:
            _run_unclaimed(pool)
            spins = 0
        elif spins < _SPINS_BEFORE_SLEEP:
            pause()
            spins += 1
        else:
            atomic_swap(worker + _IS_ASLEEP, 1)
            is_needed = atomic_load(pool + _UNCLAIMED) > 0 or atomic_load(pool + _IS_DISMISSED) != 0
            # Whoever else clears the flag also releases the lock, and that release must be consumed.
            if not (is_needed and atomic_swap(worker + _IS_ASLEEP, 0) != 0):
                call_2(pool_at(pool).acquire, worker_at(worker).lock, 1)
            spins = 0


@jitted
def dismiss(pool: int) -> None:
    atomic_swap(pool + _IS_DISMISSED, 1)
    _wake(pool)
