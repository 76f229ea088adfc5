"""The inputs that a form chooses for a program, and summaries of its results."""

from collections.abc import Mapping, Sequence

import numpy as np

from workbench.analysis import infer_types
from workbench.analysis.dataflow import Dataflow
from workbench.draw.inspector import Json, tensor_summary
from workbench.errors import WorkbenchError
from workbench.inputs import InputGenerator
from workbench.interpreter.arguments import Inputs, bind_arguments, order_arguments
from workbench.interpreter.values import Value, map_tensors, show_value
from workbench.ir import ANY, IRModule, TensorType, Type, as_dim, dim_names, map_leaves, substitute_dims, types_within
from workbench.widgets.forms import FILLS, make_tensor, read_literal

_MOST_ROWS = 50  # A program with more inputs takes its weights as inputs.
_MOST_TENSORS_SHOWN = 12
_FEW_NUMBERS = 12


class InputChoices:
    """For each parameter of `main`, one of `FILLS`, `"given"`, or a value as text. `sizes` fixes dynamic dimensions."""

    def __init__(self, module: IRModule, given: Inputs | None = None) -> None:
        self._module = infer_types(module)
        self._params = self._module["main"].params
        self.names = [param.name_hint for param in self._params]
        self.choices = ["random"] * len(self.names)
        self._displaced: dict[int, str] = {}  # Typed values that a change of size set aside, to be offered again.
        self.sizes: dict[str, int] = {}
        self._given: dict[int, Value] = {}
        self._generator: InputGenerator | None = None
        self._random: list[Value] | None = None
        for tensor in (part for each in self._params for part in types_within(each.checked_type)):
            for axis, dim in enumerate(shape := getattr(tensor, "shape", None) or ()):
                for name in ["?"] if dim == ANY else dim_names(as_dim(dim)):
                    self.sizes.setdefault(name, 1 if axis == 0 and len(shape) > 1 else 32 if len(shape) > 3 else 8)
        if given is not None:
            self.give(given)

    def give(self, inputs: Inputs) -> None:
        """Use these values: all of them by position, or some by name."""
        if isinstance(inputs, Mapping):
            order_arguments(self.names, {**dict.fromkeys(self.names), **inputs})
            values = {self.names.index(name): value for name, value in inputs.items()}
        else:
            values = dict(enumerate(order_arguments(self.names, inputs)))
        for index, value in values.items():
            self._given[index] = value
            self.choices[index] = repr(value) if type(value) in (int, float, bool) else "given"
            self._adopt_sizes(index)

    def choose(self, index: int, choice: str) -> None:
        """A value that is given or typed brings its sizes with it."""
        self.choices[index] = choice.strip() or "random"
        self._adopt_sizes(index)

    def resize(self, name: str, size: int) -> None:
        """An input that was given or typed with another size becomes random."""
        self._set_size(name, size)
        for index, choice in enumerate(self.choices):
            if self._sizes_of(index).get(name, size) != size:
                self.choices[index] = "random"
                if choice != "given":
                    self._displaced[index] = choice

    def _adopt_sizes(self, index: int) -> None:
        for name, size in self._sizes_of(index).items():
            if size != self.sizes[name]:
                self._set_size(name, size)

    def _sizes_of(self, index: int) -> dict[str, int]:
        """What an input that is given or typed makes of the named dimensions."""
        declared = getattr(self._params[index].checked_type, "shape", None)
        if self.choices[index] in FILLS or not declared:
            return {}
        try:
            shape = np.shape(self._value(index))
        except (WorkbenchError, ValueError):  # `values` says what is wrong with it.
            return {}
        return {str(dim): size for dim, size in zip(declared, shape, strict=False) if str(dim) in self.sizes}

    def _set_size(self, name: str, size: int) -> None:
        if name not in self.sizes:
            raise WorkbenchError(f"there is no dimension named {name}; there are: {', '.join(self.sizes) or 'none'}")
        if not isinstance(size, int) or size < 0:
            raise WorkbenchError(f"the size of {name} must be a whole number of 0 or more")
        self.sizes[name], self._generator, self._random = size, None, None

    def reseed(self) -> None:
        """Draw other random values."""
        self._random = None

    def values(self) -> list[Value]:
        """The arguments, checked against the parameters."""
        return bind_arguments(self._module, self._module["main"], [*map(self._value, range(len(self.names)))])

    def form(self) -> Json:
        rows = [
            {
                "name": name,
                "type": str(self._params[index].checked_type),
                "choice": self.choices[index],
                "options": [*["given"] * (index in self._given), *filter(None, [self._displaced.get(index)]), *FILLS],
            }
            for index, name in enumerate(self.names[:_MOST_ROWS])
        ]
        return {"rows": rows, "more": len(self.names) - len(rows), "sizes": dict(self.sizes)}

    def _value(self, index: int) -> Value:
        choice = self.choices[index]
        if choice == "given" and index in self._given:
            return self._given[index]
        if choice not in FILLS:
            return read_literal(choice, f"the input {self.names[index]}", self._module)
        sample = self._random_values()[index]
        if choice == "random":
            return sample
        return map_tensors(sample, lambda array: make_tensor(choice, array.shape, str(array.dtype)))

    def _random_values(self) -> list[Value]:
        """From the generator that verdicts use. It tells an index from a weight, so a real model gets valid inputs."""
        if self._generator is None:
            types = [map_leaves(param.checked_type, self._sized) for param in self._params]
            self._generator = InputGenerator(Dataflow(self._module), types)
        if self._random is None:
            self._random = next(self._generator.samples()).values
        return self._random

    def _sized(self, leaf: Type) -> Type:
        if isinstance(leaf, TensorType) and leaf.shape:
            leaf = TensorType([self.sizes["?"] if dim == ANY else dim for dim in leaf.dims], leaf.dtype)
        return substitute_dims(leaf, self.sizes)


def value_sections(value: Value, names: Sequence[str] = ()) -> list[Json]:
    """Statistics of a tensor, or of each in a tuple, as the inspector shows them. Anything else as text."""
    parts = value if isinstance(value, tuple) and value else (value,)
    if len(names) != len(parts):
        names = [f"field {index}" for index in range(len(parts))] if parts is value else [""]
    return [{"title": name, **_summary(part)} for name, part in zip(names, parts[:_MOST_TENSORS_SHOWN], strict=False)]


def _summary(value: Value) -> Json:
    if not isinstance(value, np.ndarray):
        return {"rows": [], "text": show_value(value)}
    summary = tensor_summary(value)
    # Where every number is in sight, statistics say nothing more.
    return summary if value.size > _FEW_NUMBERS else {"rows": summary["rows"][:1], "text": summary["text"]}
