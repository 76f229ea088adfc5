"""The built-in passes by name, for menus and the command line."""

from workbench import transform
from workbench.transform import FunctionPass, Pass, RulePass, Sequential


def built_in_passes() -> dict[str, type[Pass]]:
    """The exported classes that are passes in themselves, and not the bases of others."""
    exported = {name: getattr(transform, name) for name in transform.__all__}
    bases = (Pass, FunctionPass, RulePass, Sequential)
    return {
        name: each
        for name, each in exported.items()
        if isinstance(each, type) and issubclass(each, Pass) and each not in bases
    }
