"""Stepping, breakpoints, frames and registers."""

import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import workbench as wb
from tests.vm.programs import DEPTH, FIB, FOLD_LIST, SPIN, assert_same, floats, machine


def address(session, start, nth=0):
    return [line.address for line in session.program.listing() if start in line.text][nth]


def named(frame):
    return {register.name: register.text for register in frame.registers if register.name}


def test_a_breakpoint_in_a_recursive_function_shows_every_frame():
    session = machine(FIB).debug("main", 4)
    session.breakpoints.add(address(session, "return r0"))
    session.resume()
    assert session.state == "paused"
    assert [(frame.function, named(frame)["%n"]) for frame in session.frames()] == [("@fib", n) for n in "1234"]
    assert session.read(0, frame=2) == 3
    assert [wb.ir.describe(frame.node, 1) for frame in session.frames(2)] == ["%n", "@fib(…)"]
    hits = 0
    while session.state == "paused":
        session.resume()
        hits += 1
    assert (hits, session.state, session.result, session.frames()) == (5, "finished", 3, [])


def test_stepping_visits_each_instruction_and_gives_the_result():
    session, visited = machine(DEPTH).debug("main", 1), []
    while session.state == "paused":
        visited.append(session.program.instructions[session.address].opcode.name.lower())
        session.step()
    assert visited == [
        "test_immediate",
        "add_immediate",
        "call",
        "test_immediate",
        "load",
        "return",
        "add_immediate",
        "return",
    ]
    assert session.result == 1
    with pytest.raises(wb.WorkbenchError, match="has finished"):
        session.step()


def test_a_step_ends_even_if_the_instruction_calls_itself():
    session = machine("def @main() -> int32 { @main() }").debug("main")
    session.step()
    assert (session.state, session.address) == ("paused", 0)


def test_step_over_and_out_keep_to_their_frame_in_a_recursion():
    session = machine(FIB).debug("main", 10)
    call = address(session, "= call")
    session.breakpoints.add(call)
    session.resume()
    session.resume()
    session.breakpoints.clear()
    session.step_over()
    assert (session.address, session.depth, session.read(1)) == (call + 1, 2, 21)
    session.step_out()
    assert (session.address, session.depth, session.read(1)) == (call + 1, 1, 34)
    session.step_out()
    assert session.result == 55


def test_registers_show_tensors_lists_and_closures():
    x = floats(2, 50)
    session = machine("def @main(%x: Tensor[(?, 50), float32]) { let %e = exp(%x); %e + %x }").debug("main", x)
    x[:] = 0
    session.step()
    register = session.frames()[0].registers[1]
    assert (register.name, register.type, register.node.op_name) == ("%e", "Tensor[(2, 50), float32]", "exp")
    assert session.program.addresses_of(register.node) == [0]
    assert_same(session.read(register.index), np.exp(floats(2, 50)))
    with pytest.raises(wb.WorkbenchError, match="r9 holds no value"):
        session.read(9)

    session = machine(FOLD_LIST).debug("main", 100_000)
    session.breakpoints.add(address(session, "unpack"))
    session.resume()
    shown = named(session.frames()[0])
    assert shown["%items"].startswith("Cons(1, Cons(2, ") and len(shown["%items"]) < 100
    assert shown["%step"] == "closure @main.fn"


def test_a_failure_keeps_its_frames():
    with machine("def @main(%n: int32) -> int32 { 10 / %n + @main(%n - 1) }").debug("main", 2) as session:
        session.resume()
        assert session.state == "failed"
        assert "division by zero" in str(session.error)
        assert [named(frame)["%n"] for frame in session.frames()] == ["0", "1", "2"]
    assert session.frames() == []


def test_stop_pauses_from_another_thread_and_the_machine_stays_free():
    running = machine(SPIN)
    session = running.debug("main", 1)
    with ThreadPoolExecutor(1) as pool:
        run = pool.submit(session.resume)
        assert running.invoke("main", 0) == 7
        while not run.done():
            time.sleep(0.05)
            session.stop()
    run.result()
    assert (session.state, named(session.frames()[0])) == ("paused", {"%n": "1"})
