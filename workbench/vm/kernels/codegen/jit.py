"""From LLVM IR to addresses."""

import functools
import hashlib
import threading
import time
from collections.abc import Mapping
from typing import Any

from llvmlite import binding
from tqdm import tqdm

from workbench.vm.kernels.codegen import cache
from workbench.vm.kernels.codegen.builder import ENTRY_POINT
from workbench.vm.plan import Kernel
from workbench.vm.target import Target

_KEPT_IN_MEMORY = 2048
_SECONDS_BEFORE_PROGRESS = 0.5
_SECONDS_BETWEEN_PRUNINGS = 60

_lock = threading.Lock()
_next_pruning = 0.0
_loaded: dict[str, tuple[int, object]] = {}  # Address and owner by key, least recently used first.


def link(kernels: Mapping[str, Kernel], target: Target) -> None:
    """Give each kernel the address of its LLVM IR's machine code, from memory, from disk or by compiling."""
    keys = {text: _key(text, target) for text in kernels}
    with _lock:
        _load({key: text for text, key in keys.items() if key not in _loaded}, target)
        for text, kernel in kernels.items():
            _loaded[keys[text]] = kernel.address, kernel.owner = _loaded.pop(keys[text])
        while len(_loaded) > _KEPT_IN_MEMORY:
            del _loaded[next(iter(_loaded))]


def _key(text: str, target: Target) -> str:
    """The generated source is itself the key, so no edit to a generator can be served stale code."""
    identity = (text, target, binding.llvm_version_info, binding.get_process_triple())
    return "k" + hashlib.sha256(repr(identity).encode()).hexdigest()[:40]


def _load(texts: Mapping[str, str], target: Target) -> None:
    global _next_pruning
    if not texts:
        return
    objects = {key: code for key in texts if (code := cache.read(key))}
    if missing := [key for key in texts if key not in objects]:
        for key in tqdm(missing, "Compiling kernels", unit="kernel", leave=False, delay=_SECONDS_BEFORE_PROGRESS):
            objects[key] = _compile(key, texts[key], target)
            cache.write(key, objects[key])
        if time.monotonic() >= _next_pruning:
            cache.prune()
            _next_pruning = time.monotonic() + _SECONDS_BETWEEN_PRUNINGS
    engine = binding.create_mcjit_compiler(binding.parse_assembly(""), _new_machine(target))
    for code in objects.values():
        engine.add_object_file(binding.ObjectFileRef.from_data(code))
    engine.finalize_object()
    _loaded.update({key: (engine.get_function_address(key), engine) for key in objects})


def _compile(symbol: str, text: str, target: Target) -> bytes:
    machine = _compiling_machine(target)
    with binding.create_context() as context, binding.parse_assembly(text, context) as module:
        module.triple, module.data_layout = machine.triple, str(machine.target_data)
        module.get_function(ENTRY_POINT).name = symbol
        module.verify()
        # The generators vectorise and unroll by themselves, so little is left but to put variables in registers.
        passes = binding.create_new_module_pass_manager()
        passes.add_sroa_pass()
        passes.add_simplify_cfg_pass()
        passes.run(module, _pass_builder(target))
        return bytes(machine.emit_object(module))


def _new_machine(target: Target) -> Any:
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    native = binding.Target.from_triple(binding.get_process_triple())
    relocation = "static" if native.name.startswith("x86") else "default"
    return native.create_target_machine(target.cpu, target.features, opt=2, reloc=relocation, jit=True)


_compiling_machine = functools.cache(_new_machine)  # An engine takes ownership of its machine, so gets a new one.


def _pass_builder(target: Target) -> Any:
    return binding.create_pass_builder(_compiling_machine(target), binding.create_pipeline_tuning_options())
