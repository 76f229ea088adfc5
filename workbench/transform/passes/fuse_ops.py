"""Grouping operator calls into primitive functions, each of which can become one kernel."""

from workbench.errors import PassError
from workbench.ir import Function, IRModule
from workbench.transform.fusion_groups import fusion_groups, is_inline
from workbench.transform.manager import Pass, PassContext, map_functions
from workbench.transform.outline import outline_groups
from workbench.transform.purity import Purity

_MAX_DEPTH = 256


class FuseOps(Pass):
    """Put each operator call in a function marked `Primitive`, with as many of its neighbours as can share a kernel.

    With `fuse_opt_level=0` each call is alone; -1 takes the context's level. The context's option
    `relay.FuseOps.max_depth` bounds a group's size.
    """

    def __init__(self, fuse_opt_level: int = -1) -> None:
        self.fuse_opt_level = fuse_opt_level

    def transform_module(self, module: IRModule, context: PassContext) -> IRModule:
        level = context.opt_level if self.fuse_opt_level == -1 else self.fuse_opt_level
        max_size = context.config.get("relay.FuseOps.max_depth", _MAX_DEPTH) if level else 1
        if not isinstance(max_size, int):
            raise PassError(f"relay.FuseOps.max_depth must be an integer, not {max_size!r}")
        purity = Purity(module)

        def fuse(name: str, function: Function) -> Function:
            return outline_groups(function, fusion_groups(function, purity, max_size), stays_inside=is_inline)

        return map_functions(module, fuse)
