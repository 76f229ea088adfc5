"""Surviving a read of a mapped file that was cut short, or whose disk failed.

The system answers such a read with SIGBUS. The handler puts zeros in place of the mapping and marks it as failed, so
the reader goes on and its result can be refused. It is machine code, since any thread may fault, with any lock held.
"""

import ctypes
import mmap
import platform
import signal
import sys
import threading
import weakref
from functools import cache
from typing import Any

_SLOTS = 1024
_MAP_FIXED, _SA_SIGINFO, _SA_ONSTACK, _SI_TKILL = 0x10, 0x4, 0x08000000, -6

# A handler that was installed after ours, as `faulthandler` may be, passes a fault on by `raise`, with no address.
# Returning from that makes the read fault again, and this time it comes straight here.
_HANDLER = """
define void @on_bus_error(i32 %signal, ptr %info, ptr %context) {{
entry:
  %at_code = getelementptr i8, ptr %info, i64 8
  %code = load i32, ptr %at_code
  %at_address = getelementptr i8, ptr %info, i64 16
  %address = load i64, ptr %at_address
  %is_passed_on = icmp eq i32 %code, {passed_on}
  br i1 %is_passed_on, label %done, label %look
look:
  %slot = phi i64 [0, %entry], [%following, %next]
  %at_start = getelementptr [3 x i64], ptr inttoptr (i64 {table} to ptr), i64 %slot
  %at_length = getelementptr i64, ptr %at_start, i64 1
  %start = load volatile i64, ptr %at_start
  %length = load volatile i64, ptr %at_length
  %offset = sub i64 %address, %start
  %is_within = icmp ult i64 %offset, %length
  br i1 %is_within, label %replace, label %next
next:
  %following = add i64 %slot, 1
  %has_more = icmp ult i64 %following, {slots}
  br i1 %has_more, label %look, label %foreign
replace:
  %at_failed = getelementptr i64, ptr %at_start, i64 2
  store volatile i64 1, ptr %at_failed
  %zeros = call i64 inttoptr (i64 {mmap} to ptr)(i64 %start, i64 %length, i32 {protection}, i32 {flags}, i32 -1, i64 0)
  %is_replaced = icmp eq i64 %zeros, %start
  br i1 %is_replaced, label %done, label %foreign
foreign:
  call i32 inttoptr (i64 {sigaction} to ptr)(i32 %signal, i64 {earlier}, i64 0)
  call i32 inttoptr (i64 {raise_} to ptr)(i32 %signal)
  br label %done
done:
  ret void
}}
"""


class Guard(ctypes.Structure):
    """A row of the handler's table. It is free while its length is 0."""

    _fields_ = (("start", ctypes.c_uint64), ("length", ctypes.c_uint64), ("has_failed", ctypes.c_uint64))


class _Action(ctypes.Structure):
    _fields_ = (
        ("handler", ctypes.c_void_p),
        ("mask", ctypes.c_byte * 128),
        ("flags", ctypes.c_int),
        ("restorer", ctypes.c_void_p),
    )


_table, _earlier, _lock = (Guard * _SLOTS)(), _Action(), threading.Lock()


def guard(mapping: mmap.mmap, start: int) -> Guard:
    """For as long as the mapping lives. Where there can be no handler, the guard never fails."""
    if sys.platform != "linux" or platform.machine() not in ("x86_64", "aarch64"):
        return Guard()
    with _lock:
        _install()
        row: Guard = next((each for each in _table if not each.length), Guard())
        row.has_failed, row.start, row.length = 0, start, len(mapping)
    weakref.finalize(mapping, setattr, row, "length", 0)
    return row


@cache
def _install() -> Any:
    """Gives what owns the handler's code."""
    from llvmlite import binding as llvm

    libc = ctypes.CDLL(None)
    called = {
        name: ctypes.cast(libc[name.rstrip("_")], ctypes.c_void_p).value for name in ("mmap", "sigaction", "raise_")
    }
    text = _HANDLER.format(
        table=ctypes.addressof(_table),
        slots=_SLOTS,
        earlier=ctypes.addressof(_earlier),
        passed_on=_SI_TKILL,
        protection=mmap.PROT_READ,
        flags=_MAP_FIXED | mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS,
        **called,
    )
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    machine = llvm.Target.from_default_triple().create_target_machine(jit=True)
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(text), machine)
    engine.finalize_object()
    action = _Action(engine.get_function_address("on_bus_error"), flags=_SA_SIGINFO | _SA_ONSTACK)
    libc.sigaction(int(signal.SIGBUS), ctypes.byref(action), ctypes.byref(_earlier))
    return engine
