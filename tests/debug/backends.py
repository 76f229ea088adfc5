"""Faulty backends. They are in a module so that another process can import them."""

import os
import signal

import workbench as wb
from workbench.backends import Backend, Interpreter


class FusesWrongly(Backend):
    """Its tanh is a sigmoid, but only straight after a product, and only if nothing else reads that."""

    name = "fuses wrongly"

    def supports(self, call):
        return call.op_name != "cos"

    def compile(self, module):
        class Fuse(wb.ExprMutator):
            def visit_call(self, call):
                call = super().visit_call(call)
                is_fused = call.op_name == "tanh" and getattr(call.args[0], "op_name", "") == "multiply"
                return wb.sigmoid(call.args[0]) if is_fused else call

        return Interpreter().compile(wb.IRModule.from_expr(Fuse().visit(module["main"])))


class Dies(Interpreter):
    name, isolate = "dies", True

    def compile(self, module):
        run = super().compile(module)
        return (lambda *args: os.kill(os.getpid(), signal.SIGKILL)) if "exp" in wb.analysis.op_counts(module) else run


class Refuses(Interpreter):
    name, isolate = "refuses", True

    def supports(self, call):
        return call.checked_type.dtype == "float32"

    def compile(self, module):
        raise ValueError("out of registers")
