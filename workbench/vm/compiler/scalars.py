"""Which calls on scalars are instructions. The others are kernels, which take unboxed scalars too."""

from functools import lru_cache

from workbench.ir import Call, Constant, TensorType
from workbench.vm.layout import SCALAR_TAGS, Opcode, Operation, Relation

_FLOATS = ("float32", "float64")
INTEGERS = ("int8", "int16", "int32", "int64", "uint8", "uint16", "uint32")
_UNBOXED = ("bool", *INTEGERS, *_FLOATS)

_ON_FLOATS = {each.name.lower(): each for each in Operation if each <= Operation.NEGATIVE}
_ON_INTEGERS = {each.name.lower(): each for each in Operation} | {
    "logical_and": Operation.BITWISE_AND,
    "logical_or": Operation.BITWISE_OR,
    "logical_xor": Operation.BITWISE_XOR,
    "logical_not": Operation.BITWISE_NOT,
}
_RELATIONS = {each.name.lower(): each for each in Relation}


def select_instruction(call: Call) -> tuple[Opcode, tuple[int, ...]] | None:
    """The opcode and arguments that compute a call of an operator, if any do."""
    dtypes = []
    for expr in (*call.args, call):
        if type(type_ := expr.known_type) is not TensorType or type_.shape != () or type_.dtype not in _UNBOXED:
            return None
        dtypes.append(type_.dtype)
    return _selected(call.op_name, *dtypes)


@lru_cache(maxsize=1024)
def _selected(name: str, *dtypes: str) -> tuple[Opcode, tuple[int, ...]] | None:
    dtype, tag = dtypes[0], SCALAR_TAGS[dtypes[0]]
    if name == "cast" and not (dtype in _FLOATS and dtypes[-1] in INTEGERS):
        return Opcode.CAST, (tag, SCALAR_TAGS[dtypes[-1]])
    if name in _RELATIONS:
        return Opcode.COMPARE, (tag, _RELATIONS[name])
    if name in ("add", "subtract") and dtype in INTEGERS:
        return Opcode.ADD if name == "add" else Opcode.SUBTRACT, (tag,)
    operations = _ON_FLOATS if dtype in _FLOATS else _ON_INTEGERS
    return (Opcode.ARITHMETIC, (tag, operations[name])) if name in operations else None


def immediate(value: object, dtype_tag: int) -> int | None:
    """The number that `value` is, if it is a constant integer of this dtype that can be negated."""
    if not isinstance(value, Constant) or value.data.shape or value.data.dtype.kind not in "iu":
        return None
    number = int(value.data)
    return number if SCALAR_TAGS[value.data.dtype.name] == dtype_tag and number > -(2**63) else None
