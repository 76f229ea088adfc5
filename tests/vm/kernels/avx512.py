"""The AVX-512 build on a processor with only AVX2.

LLVM splits the wide vectors by itself. The three intrinsics get bodies, written from Intel's description of them.
"""

import dataclasses
import re

from workbench.vm import target
from workbench.vm.kernels.codegen import jit

TARGET = dataclasses.replace(target.AVX512, cpu=target.AVX2.cpu, features="")
_DECLARATION = re.compile(r"declare <(\d+) x i32> @llvm\.x86\.avx512\.(vpdpbusd|vpdpwssd|pmaddw\.d)\.(\d+)\((.*)\)")


def _definition(match):
    lanes, name = int(match[1]), match[2]
    group, narrow = (4, "i8") if name == "vpdpbusd" else (2, "i16")
    count, result, types = lanes * group, f"<{lanes} x i32>", match[4].split(", ")
    parameters = ", ".join(f"{type_} %{each}" for type_, each in zip(types, "cab"[-len(types) :], strict=True))
    lines = [f"define private {result} @emulated.{name}.{match[3]}({parameters}) {{"]
    for each, extend in (("a", "zext" if group == 4 else "sext"), ("b", "sext")):
        lines.append(f"%{each}.parts = bitcast {types[-1]} %{each} to <{count} x {narrow}>")
        lines.append(f"%{each}.wide = {extend} <{count} x {narrow}> %{each}.parts to <{count} x i32>")
    lines.append(f"%products = mul <{count} x i32> %a.wide, %b.wide")
    total = "%c" if len(types) == 3 else "zeroinitializer"
    for at in range(group):
        picks = ", ".join(f"i32 {lane}" for lane in range(at, count, group))
        lines.append(f"%term{at} = shufflevector <{count} x i32> %products, <{count} x i32> poison, {result} <{picks}>")
        lines.append(f"%total{at} = add {result} {total}, %term{at}")
        total = f"%total{at}"
    return "\n".join([*lines, f"ret {result} {total}", "}"])


def emulate(monkeypatch):
    compile_, known = jit._compile, target._target

    def compile_emulated(symbol, text, build):
        return compile_(symbol, _DECLARATION.sub(_definition, text).replace("@llvm.x86.avx512.", "@emulated."), build)

    monkeypatch.setattr(jit, "_compile", compile_emulated)
    monkeypatch.setattr(target, "_target", lambda build: TARGET if build == "avx512" else known(build))
