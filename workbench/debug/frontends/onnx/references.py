"""Models whose large weights are references to files that this process has mapped. See `standalone/lending.py`."""

import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import onnx

from workbench.debug.frontend import NotApplicable
from workbench.debug.frontends.onnx.standalone import lending
from workbench.errors import FormatError
from workbench.formats.onnx import from_onnx
from workbench.formats.onnx.external import is_external, load_weights
from workbench.formats.onnx.graphs import stored_tensors
from workbench.ir import Array, Constant, IRModule
from workbench.numerics.mapping import MappedFile, in_temporary_file, mapped_file

_spilled: "WeakKeyDictionary[Constant, Array]" = WeakKeyDictionary()


class Received(NamedTuple):
    """A pass's result, and the files that must last until it has been opened."""

    model: onnx.ModelProto
    files: list[MappedFile]


def received(data: bytes) -> Received:
    """Parse what `lending.through` gave. If that made a temporary file, this process now deletes it when done."""
    model, files = onnx.load_from_string(data), []
    for path in _lent_files(model):
        is_spill = path.name.startswith(lending.SPILLED) and path.parent == Path(tempfile.gettempdir()).resolve()
        if not (file := MappedFile.at(path) or (is_spill and MappedFile.of_temporary(path))):
            raise NotApplicable(f"{path} was changed or cut short while the pass ran; open the model again")
        files.append(file)
    return Received(model, files)


def places_of(weights: Sequence[Constant], largest_loose: float) -> list[lending.Place | None]:
    """Where another program finds each weight. None for those that are to travel inside the model."""
    places = {each: _place(each.data) for each in weights}
    loose = [each for each, place in places.items() if not place]
    if sum(each.data.nbytes for each in loose) > largest_loose:
        if new := [each for each in loose if not _place(_spilled.get(each))]:
            copies = in_temporary_file([(each.data, each.digest[2]) for each in new], lending.SPILLED)
            _spilled.update(zip(new, copies, strict=True))
        places |= {each: _place(_spilled[each]) for each in loose}
    return [places[each] for each in weights]


def _place(array: Array | None) -> lending.Place | None:
    if array is not None and (file := mapped_file(array)) and file.is_in_place and file.path.anchor == lending.ROOT:
        return str(file.path), file.offset_of(array), array.nbytes
    return None


def folder_of(model: onnx.ModelProto) -> str | None:
    """The `model_file` to open a model with if it has lent weights. All but its large initializers are read into it.

    A reference to a file that is not mapped here is never followed.
    """
    external = [each for each in stored_tensors(model) if is_external(each)]
    if not external or not all(map(lending.place_of, external)):
        return None
    for path in _lent_files(model):
        if not MappedFile.at(path):
            raise FormatError(f"{path} was changed or cut short after its model was opened; open the model again")
    load_weights(model, lending.ROOT, mapped=True)
    return lending.ROOT


def imported(model: onnx.ModelProto, **options: Any) -> IRModule:
    """As `from_onnx`, of a model that may have lent weights."""
    return from_onnx(model, model_file=folder_of(model), **options)


def _lent_files(model: onnx.ModelProto) -> set[Path]:
    return {Path(place[0]) for each in stored_tensors(model) if (place := lending.place_of(each))}
