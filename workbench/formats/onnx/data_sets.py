"""The input tensors of ONNX's test data sets."""

import re
from collections.abc import Sequence
from pathlib import Path

from onnx import TensorProto, numpy_helper

from workbench.errors import FormatError, WorkbenchError
from workbench.formats.atomic import FilePath
from workbench.formats.reading import open_checked
from workbench.ir import Array


def read_input(path: FilePath, names: Sequence[str]) -> dict[str, Array]:
    """One tensor, as the input that it names, or else as the Nth of `names` if its file is `input_N.pb`."""
    with open_checked(path) as file:
        try:
            tensor = TensorProto.FromString(file.read())
            if tensor.data_location == TensorProto.EXTERNAL:
                raise FormatError(f"{path} keeps its data in another file; save the tensor with its data inside")
            array = numpy_helper.to_array(tensor)
        except (WorkbenchError, MemoryError):
            raise
        except Exception as error:  # The errors of protobuf and onnx share no base class.
            raise FormatError(f"{path} is not an ONNX tensor, or is damaged") from error
    if tensor.name in names:
        return {tensor.name: array}
    if re.fullmatch(r"output_\d+", Path(path).stem):
        raise FormatError(f"{path} is an expected output, not an input")
    if numbered := re.fullmatch(r"input_(\d+)\.pb", Path(path).name):
        position = int(numbered[1])
        return {names[position] if position < len(names) else tensor.name or Path(path).stem: array}
    return {names[0] if len(names) == 1 else Path(path).stem: array}
