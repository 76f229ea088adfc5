"""The `#[metadata]` section of Relay text, which holds what has no literal. It is written in TVM's `save_json` form."""

import base64
import json
import struct
from collections.abc import Iterable
from itertools import count
from typing import Any

from workbench.ir.expr import Constant
from workbench.ir.node import Node, node
from workbench.ir.serialize import save_json
from workbench.numerics.dtypes import Array, dtype_name

CONSTANTS_KEY, VALUES_KEY = "relay.Constant", "workbench.Value"
PARTIAL_FLAG = "workbench_partial"  # Among the section's `attrs` when the program also has constants with no data.
TENSOR_MAGIC = 0xDD5E40F096B4A13F
TENSOR_HEADER = struct.Struct("<QQiiiBBH")  # Magic, reserved, device type and id, rank, dtype code, bits, lanes.
DTYPE_CODES = {"i": 0, "u": 1, "f": 2, "b": 1}
# bfloat16 has TVM's code. The rest are stored unpacked, which TVM does not do, under codes that it leaves to users.
OTHER_DTYPES = {4: "bfloat16"} | dict(
    enumerate(
        [
            "str",
            "int4",
            "uint4",
            "int2",
            "uint2",
            "float8_e4m3fn",
            "float8_e4m3fnuz",
            "float8_e5m2",
            "float8_e5m2fnuz",
            "float4_e2m1fn",
        ],
        129,
    )
)
_OTHER_CODES = {dtype: code for code, dtype in OTHER_DTYPES.items()}


@node("workbench.StoredValue")
class StoredValue(Node):
    """Any attribute value, boxed so that `save_json` can store it."""

    value: Any


class Metadata:
    """Collects what a printed program refers to as `meta[...]`."""

    def __init__(self, reserved: Iterable[int] = ()) -> None:
        self.has_missing_constants = False
        self._constants: dict[int, Constant] = {}
        self._values: list[object] = []
        taken = set(reserved)
        self._free_indices = (index for index in count() if index not in taken)

    def add_constant(self, constant: Constant, index: int | None = None) -> int:
        """The constant's index, which is `index` if that is still free."""
        if index is None or index in self._constants:
            index = next(self._free_indices)
        self._constants[index] = constant
        return index

    def add_value(self, value: object) -> str:
        self._values.append(value)
        return f"meta[{VALUES_KEY}][{len(self._values) - 1}]"

    def section(self) -> str:
        """The text of the section, or nothing if it would be empty."""
        nodes: list[dict[str, Any]] = [{"type_key": ""}, {"type_key": "Map", "keys": [], "data": []}]
        tensors: list[str] = []

        def add(row: dict[str, Any]) -> int:
            nodes.append(row)
            return len(nodes) - 1

        constants = [0] * (max(self._constants, default=-1) + 1)
        for index, constant in self._constants.items():
            fields = {"_checked_type_": "0", "data": str(len(tensors)), "span": "0", "virtual_device_": "0"}
            constants[index] = add({"type_key": CONSTANTS_KEY, "attrs": fields})
            tensors.append(_encode_tensor(constant.data))
        values = [add({"type_key": "runtime.String", "repr_str": save_json(StoredValue(v))}) for v in self._values]
        for key, rows in ((CONSTANTS_KEY, constants), (VALUES_KEY, values)):
            if rows:
                nodes[1]["keys"].append(key)
                nodes[1]["data"].append(add({"type_key": "Array", "data": rows}))
        if not nodes[1]["keys"]:
            return ""
        attrs = {"tvm_version": "0.19.0"} | ({PARTIAL_FLAG: "1"} if self.has_missing_constants else {})
        node_lines = ",\n".join(f"    {json.dumps(row)}" for row in nodes)
        tensor_lines = ",\n".join(f'    "{tensor}"' for tensor in tensors)
        return (
            f'\n#[metadata]\n{{\n  "root": 1,\n  "nodes": [\n{node_lines}\n  ],\n'
            f'  "b64ndarrays": [\n{tensor_lines}\n  ],\n  "attrs": {json.dumps(attrs)}\n}}\n'
        )


def _encode_tensor(data: Array) -> str:
    bits = {"b": 1, "U": 32}.get(data.dtype.kind, 8 * data.itemsize)
    code = _OTHER_CODES.get(dtype_name(data.dtype)) or DTYPE_CODES[data.dtype.kind]
    header = TENSOR_HEADER.pack(TENSOR_MAGIC, 0, 1, 0, data.ndim, code, bits, 1)
    sizes = struct.pack(f"<{data.ndim + 1}q", *data.shape, data.nbytes)
    return base64.b64encode(header + sizes + data.tobytes()).decode("ascii")
