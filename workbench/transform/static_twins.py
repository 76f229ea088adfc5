"""`dyn.reshape(x, shape)` is `reshape(x, newshape=...)` once the shape is known, and so on."""

from workbench.ir import Call, Expr, get_op
from workbench.op.onnx import static_form
from workbench.op.values import known_contents

# For each of Relay's dynamic operators, the attributes of its twin that its last inputs become.
_ATTRIBUTES = {
    "dyn.broadcast_to": ("shape",),
    "dyn.full": ("shape",),
    "dyn.reshape": ("newshape",),
    "dyn.strided_slice": ("begin", "end", "strides"),
    "dyn.tile": ("reps",),
}


def static_twin(call: Call) -> Expr | None:
    """An untyped expression for `call` with its shape operands as attributes, if they are known."""
    name = call.op_name or ""
    if name not in _ATTRIBUTES:
        return static_form(call)
    attrs, count = call.attrs.as_dict(), len(_ATTRIBUTES[name])
    for attribute, arg in zip(_ATTRIBUTES[name], call.args[-count:], strict=True):
        contents = None if arg.known_type is None else known_contents(arg.known_type)
        if contents is None:
            return None
        attrs[attribute] = contents.ravel().tolist()
    return get_op(name.removeprefix("dyn."))(*call.args[:-count], **attrs)
