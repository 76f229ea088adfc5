"""Raw memory, atomics and calls by address. Every address is a plain int64."""

import ctypes
import platform
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from workbench.vm import layout

Function = TypeVar("Function", bound=Callable[..., Any])

OPTIONS: dict[str, Any] = {"error_model": "numpy", "_nrt": False, "no_cpython_wrapper": True}
_I64 = ir.IntType(64)
_WORD = types.int64


def jitted(function: Function) -> Function:
    """Compile a function of words. Its signature is fixed, or numba would compile it anew for each literal."""
    signature = (_WORD,) * function.__code__.co_argcount
    options: dict[str, Any] = {**OPTIONS, "no_cfunc_wrapper": True, "forceinline": True}
    return cast(Function, numba.njit(signature, **options)(function))


def _primitive(result: Any, parameters: tuple[Any, ...], emit: Callable[..., Any]) -> Any:
    """An intrinsic whose code is `emit(builder, llvm_result_type, *arguments)`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return emit(builder, context.get_value_type(result), *arguments)

    typed = result(*parameters), generate
    typers = [lambda _: typed, lambda _, a: typed, lambda _, a, b: typed, lambda _, a, b, c: typed]
    return intrinsic(typers[len(parameters)])


def _view(viewed: Any) -> Any:
    return _primitive(viewed, (_WORD,), lambda builder, pointer, address: builder.inttoptr(address, pointer))


def _record(structure: type[ctypes.Structure]) -> Any:
    return _view(numba.from_dtype(np.dtype(structure)))


def _bitcast(source: Any, result: Any) -> Any:
    return _primitive(result, (source,), lambda builder, type_, value: builder.bitcast(value, type_))


def _caller(result: Any, count: int) -> Any:
    def emit(builder: Any, returned: Any, address: Any, *arguments: Any) -> Any:
        return builder.call(
            builder.inttoptr(address, ir.FunctionType(returned, [_I64] * count).as_pointer()), arguments
        )

    return _primitive(result, (_WORD,) * (count + 1), emit)


def _atomic(result: Any, count: int, emit: Callable[..., Any]) -> Any:
    def on_pointer(builder: Any, _: Any, address: Any, *values: Any) -> Any:
        return emit(builder, builder.inttoptr(address, _I64.as_pointer()), *values)

    return _primitive(result, (_WORD,) * (count + 1), on_pointer)


def _emit_pause(builder: Any, _: Any) -> Any:
    if platform.machine().lower() in ("x86_64", "amd64"):
        builder.call(
            builder.module.declare_intrinsic("llvm.x86.sse2.pause", fnty=ir.FunctionType(ir.VoidType(), [])), []
        )
    return _I64(0)


def _emit_rarely(builder: Any, flag: Any, condition: Any) -> Any:
    expect = builder.module.declare_intrinsic("llvm.expect", [flag], ir.FunctionType(flag, [flag, flag]))
    return builder.call(expect, [condition, flag(0)])


words_at = _view(types.CPointer(_WORD))
bytes_at = _view(types.CPointer(types.uint8))
state_at = _record(layout.State)
function_at = _record(layout.FunctionEntry)
frame_at = _record(layout.CallFrame)
binding_at = _record(layout.PlanBinding)
output_at = _record(layout.Output)
guard_at = _record(layout.InputGuard)
patch_at = _record(layout.Patch)
launch_at = _record(layout.BoundLaunch)
counter_at = _record(layout.Counter)
pool_at = _record(layout.Pool)
worker_at = _record(layout.Worker)

float32_from_bits, float32_bits = _bitcast(types.int32, types.float32), _bitcast(types.float32, types.int32)
float64_from_bits, float64_bits = _bitcast(types.int64, types.float64), _bitcast(types.float64, types.int64)

call_0, call_1, call_2 = (_caller(_WORD, count) for count in range(3))
call_kernel = _caller(types.int32, 1)

atomic_load = _atomic(_WORD, 0, lambda builder, pointer: builder.load_atomic(pointer, "seq_cst", 8, typ=_I64))
atomic_add = _atomic(_WORD, 1, lambda builder, pointer, value: builder.atomic_rmw("add", pointer, value, "seq_cst"))
atomic_swap = _atomic(_WORD, 1, lambda builder, pointer, value: builder.atomic_rmw("xchg", pointer, value, "seq_cst"))
compare_and_swap = _atomic(
    types.boolean,
    2,
    lambda builder, pointer, old, new: builder.extract_value(builder.cmpxchg(pointer, old, new, "seq_cst"), 1),
)
# Marks a condition whose code LLVM should put aside: jumps that are taken are what paces the dispatch loop.
rarely = _primitive(types.boolean, (types.boolean,), _emit_rarely)
pause = _primitive(_WORD, (), _emit_pause)
