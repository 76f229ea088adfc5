"""A program that prints the jitted machine as LLVM IR which stands alone, and so can be loaded without numba.

Its argument names the entry point. It prints a blank line as it finishes each stage, and then the IR.
"""

import sys
from importlib import import_module

import numba
from llvmlite import binding

from workbench.vm.native import STAGES
from workbench.vm.native.intrinsics import OPTIONS


def standalone_ir(entry_name: str) -> str:
    for stage in STAGES:
        module = import_module(f"workbench.vm.native.{stage}")
        print(flush=True)
    compiled = numba.cfunc("int64(int64, int64, int64)", **OPTIONS)(module.serve)
    # numba keeps its error paths and its helpers' symbols; with one entry point left, LLVM proves them dead.
    code = binding.parse_assembly(compiled.inspect_llvm())
    for value in (*code.functions, *code.global_variables):
        if value.name == compiled.native_name:
            value.name = entry_name
        elif not value.is_declaration:
            value.linkage = "internal"
    tuning = binding.create_pipeline_tuning_options(speed_level=2)
    # The machine's loops go round once or twice, so these would only slow them.
    tuning.loop_vectorization = tuning.slp_vectorization = tuning.loop_unrolling = tuning.loop_interleaving = False
    machine = binding.Target.from_triple(binding.get_process_triple()).create_target_machine()
    builder = binding.create_pass_builder(machine, tuning)
    builder.getModulePassManager().run(code, builder)
    needed = [each.name for each in code.functions if each.is_declaration and not each.name.startswith("llvm.")]
    assert not needed, f"the machine's code depends on {needed}"
    return str(code)


if __name__ == "__main__":
    print(standalone_ir(sys.argv[1]))
