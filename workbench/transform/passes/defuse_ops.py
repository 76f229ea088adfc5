"""Undoing `FuseOps`."""

from workbench.ir import Call, Expr, Function, clone
from workbench.transform.purity import LocalPass, Purity
from workbench.transform.walk import is_fused, rebuild


class DefuseOps(LocalPass):
    """Undo fusion: inline each fused function at its call."""

    opt_level = 3

    def rewrite_function(self, function: Function, purity: Purity) -> Function:
        def opened(old: Expr, new: Expr) -> Expr:
            if not (isinstance(new, Call) and isinstance(new.op, Function) and is_fused(new.op)):
                return new
            fits = [param.known_type for param in new.op.params] == [arg.known_type for arg in new.args]
            if not fits or new.op.ret_type != new.op.body.known_type or not purity.may_move(old):
                return new.replace(op=self.rewrite_function(new.op.replace(attrs=None), purity))
            body: Expr = clone(rebuild(new.op.body, opened), dict(zip(new.op.params, new.args, strict=True)))
            return body

        result: Function = rebuild(function, opened)
        return result
