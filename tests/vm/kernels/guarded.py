"""Runs plans with every buffer between guard zones, and judges them against the interpreter.

A buffer ends, or starts, at a page that cannot be touched, so a stray read crashes. Inputs are read-only.
"""

import ctypes
import mmap
import os
import zlib

import numpy as np
import pytest

import workbench as wb
from tests.vm.kernels import avx512
from workbench.ir import post_order, tensor_types
from workbench.vm.kernels import Planner
from workbench.vm.plan import ALIGNMENT, Pointer, Space, Status
from workbench.vm.target import current_target

ROUNDS = int(os.environ.get("KERNEL_TEST_ROUNDS", "1"))
BUILDS = ["host", "avx2", "avx512", "generic"]
_POISON = 0xFF  # NaN in every float dtype.
_mprotect = ctypes.CDLL(None).mprotect
_mprotect.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]


class KernelFailure(Exception):
    pass


def choose_build(monkeypatch, build):
    host = current_target()
    if build == "avx2" and (host.vector_bytes, host.has_vnni) == (32, False):
        pytest.skip("the host build generates the same kernels")
    if build == "avx512" and host.vector_bytes == 32:
        avx512.emulate(monkeypatch)
    monkeypatch.setenv("WORKBENCH_CPU", build)
    try:
        current_target()
    except wb.ExecutionError:
        pytest.skip(f"this processor cannot run the {build} build")


def seeded(request):
    return np.random.default_rng(zlib.crc32(request.node.name.encode()))


class Guarded:
    def __init__(self, size, alignment, at_end):
        inside = -(-size // mmap.PAGESIZE) * mmap.PAGESIZE + mmap.PAGESIZE
        memory = np.frombuffer(mmap.mmap(-1, inside + 2 * mmap.PAGESIZE), np.uint8)
        self._inside = memory[mmap.PAGESIZE : -mmap.PAGESIZE]
        self._inside[:] = _POISON
        self._start = (inside - size) // alignment * alignment if at_end else 0
        self.bytes = self._inside[self._start : self._start + size]
        self.address = self._inside.ctypes.data + self._start
        for page in (memory[: mmap.PAGESIZE], memory[-mmap.PAGESIZE :]):
            assert _mprotect(page.ctypes.data, mmap.PAGESIZE, 0) == 0

    @classmethod
    def holding(cls, array, at_end):
        buffer = cls(array.nbytes, array.itemsize, at_end)
        buffer.bytes[:] = np.frombuffer(array.tobytes(), np.uint8)
        assert _mprotect(buffer._inside.ctypes.data, buffer._inside.size, mmap.PROT_READ) == 0
        return buffer

    def assert_intact(self):
        around = np.concatenate([self._inside[: self._start], self._inside[self._start + self.bytes.size :]])
        assert (around == _POISON).all(), "a kernel wrote outside its buffer"


def leaves(value):
    return [leaf for item in value for leaf in leaves(item)] if isinstance(value, tuple | list) else [value]


def run_plan(plan, inputs, types, threads, at_end):
    if plan.view_of is not None:
        return [inputs[plan.view_of].reshape(types[0].shape)]
    spaces = {
        Space.INPUT: [Guarded.holding(array, at_end) for array in inputs],
        Space.TABLE: [Guarded.holding(array, at_end) for array in plan.tables],
        Space.OUTPUT: [Guarded(type_.nbytes, ALIGNMENT, at_end) for type_ in types],
        Space.SCRATCH: [Guarded(plan.scratch_bytes, ALIGNMENT, at_end)],
    }
    for launch in plan.launches:
        kernel = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_void_p)(launch.kernel.address)
        own = [spaces[w.space][w.index].address + w.byte_offset if isinstance(w, Pointer) else w for w in launch.words]
        parts = threads if launch.parallel else 1
        for part in reversed(range(parts)):
            words = np.array([part, parts, *own], np.int64)
            if status := kernel(words.ctypes.data):
                raise KernelFailure(Status(status))
    for buffer in spaces[Space.OUTPUT] + spaces[Space.SCRATCH]:
        buffer.assert_intact()
    return [b.bytes.copy().view(t.dtype).reshape(t.shape) for b, t in zip(spaces[Space.OUTPUT], types, strict=True)]


def plan_of(call, threads=1):
    planner = Planner(threads)
    plan = planner.plan(call)
    planner.link()
    return plan


def run_call(call, inputs, threads=1, at_end=True):
    plan = plan_of(call, threads)
    assert plan is not None, f"no kernel for {call}"
    return run_plan(plan, leaves(inputs), tensor_types(call.checked_type), threads, at_end)


def run_function(function, inputs, threads=1):
    """A straight-line typed function, call by call."""
    values = dict(zip(function.params, inputs, strict=True))
    fused = {term for term in post_order(function.body) if isinstance(term, wb.Function)}
    for term in post_order(function.body, stop_at=fused):
        if isinstance(term, wb.Constant):
            values[term] = term.data
        elif isinstance(term, wb.Tuple):
            values[term] = tuple(values[field] for field in term.fields)
        elif isinstance(term, wb.TupleGetItem):
            values[term] = values[term.tuple_value][term.index]
        elif isinstance(term, wb.Call):
            results = run_call(term, [values[argument] for argument in term.args], threads)
            values[term] = tuple(results) if isinstance(term.checked_type, wb.TupleType) else results[0]
    return values[function.body]


def variables_for(arrays, prefix="x"):
    return [wb.var(f"{prefix}{at}", shape=array.shape, dtype=array.dtype.name) for at, array in enumerate(arrays)]


def module_of(build, inputs):
    params = variables_for(inputs)
    return wb.transform.InferType()(wb.Function(params, build(*params)))


def as_one_call(build, inputs):
    """The typed module that calls all of `build` as one fused function."""
    inner = variables_for(inputs, "p")
    return module_of(wb.Function(inner, build(*inner), attrs={"Primitive": 1}), inputs)


def assert_close(actual, expected, tolerance=None):
    for got, wanted in zip(leaves(actual), leaves(expected), strict=True):
        assert (got.shape, got.dtype) == (wanted.shape, wanted.dtype)
        if wanted.dtype.kind != "f" or tolerance == 0:
            np.testing.assert_array_equal(got, wanted)
            continue
        relative = tolerance or {2: 4e-3, 4: 1e-5, 8: 1e-12}[wanted.itemsize]
        scale = float(np.abs(wanted[np.isfinite(wanted)]).max(initial=0))
        np.testing.assert_allclose(got, wanted, rtol=relative, atol=relative * scale)


def check(rng, build, *inputs, tolerance=None):
    """`build(*variables)` must have a kernel, which must agree with the interpreter."""
    module = as_one_call(build, inputs)
    expected = wb.run(module, inputs, executor="interpreter")
    try:
        actual = run_call(
            module["main"].body, inputs, threads=int(rng.choice([1, 2, 3, 16])), at_end=rng.random() < 0.7
        )
        assert_close(actual, expected, tolerance)
    except AssertionError as error:
        error.add_note(repr([(term.op_name, term.attrs.as_dict()) for term in _operator_calls(module)]))
        error.add_note(repr([(array.shape, array.dtype.name) for array in inputs]))
        raise


def _operator_calls(module):
    return [term for term in post_order(module["main"]) if isinstance(term, wb.Call) and term.op_name]


def tensor(rng, shape, dtype="float32", specials=0):
    """Random elements, of which `specials` are NaN or infinite."""
    if dtype == "bool":
        return np.asarray(rng.random(shape) < 0.5)
    if np.dtype(dtype).kind != "f":
        return np.asarray(rng.integers(-9 * dtype.startswith("int"), 10, shape)).astype(dtype)
    array = np.array(rng.standard_normal(shape), dtype)
    if array.size:
        array.flat[rng.integers(0, array.size, specials)] = rng.choice([np.nan, np.inf, -np.inf], specials)
    return array


def sizes(rng, count, high, low=1):
    return rng.integers(low, high + 1, count).tolist()


def op(name):
    return wb.op.get(name)
