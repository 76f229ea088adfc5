"""The jitted machine as LLVM IR that stands alone, so that a later process can load it without numba."""

import numba
from llvmlite import binding

from workbench.vm.native.dispatch import serve
from workbench.vm.native.intrinsics import OPTIONS


def standalone_ir(entry_name: str) -> str:
    compiled = numba.cfunc("int64(int64, int64, int64)", **OPTIONS)(serve)
    # numba keeps its error paths and its helpers' symbols; with one entry point left, LLVM proves them dead.
    with binding.create_context() as context, binding.parse_assembly(compiled.inspect_llvm(), context) as module:
        for value in (*module.functions, *module.global_variables):
            if value.name == compiled.native_name:
                value.name = entry_name
            elif not value.is_declaration:
                value.linkage = "internal"
        machine = binding.Target.from_triple(binding.get_process_triple()).create_target_machine()
        builder = binding.create_pass_builder(machine, binding.create_pipeline_tuning_options(speed_level=2))
        builder.getModulePassManager().run(module, builder)
        needed = [each.name for each in module.functions if each.is_declaration and not each.name.startswith("llvm.")]
        assert not needed, f"the machine's code depends on {needed}"
        return str(module)
