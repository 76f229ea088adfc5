"""Backends that stand for the compilers and devices that a program's annotations name."""

from workbench.analysis.devices import annotated_places
from workbench.backends.backend import Backend
from workbench.backends.native import VM
from workbench.ir import Function, Program, post_order, roots_of


def stand_ins(program: Program) -> list[Backend]:
    """The VM, once under each name that an annotation or a function's `Compiler` attribute gives."""
    names: dict[str, None] = {}
    for root in roots_of(program):
        names.update(dict.fromkeys(annotated_places(root).values()))
        functions = (term for term in post_order(root) if isinstance(term, Function) and "Reason" not in term.attrs)
        names.update(dict.fromkeys(str(each.attrs["Compiler"]) for each in functions if each.attrs.get("Compiler")))
    backends: list[Backend] = [VM() for _ in names]
    for backend, name in zip(backends, names, strict=True):
        backend.name = name
    return backends
