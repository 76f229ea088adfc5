"""Fixing the sizes of a dynamic module. Only types change; nothing is folded."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from workbench.analysis.infer import infer_types
from workbench.analysis.narrowing import narrows, narrows_arguments
from workbench.errors import TypeCheckError, WorkbenchError
from workbench.ir import (
    ANY,
    Call,
    Dim,
    Expr,
    Function,
    IRModule,
    Let,
    RefType,
    SymbolicDim,
    TensorType,
    Type,
    Var,
    as_dim,
    is_static,
    post_order,
    rewrite,
    size_names,
    substitute_dims,
    types_within,
)


def specialize(
    module: IRModule,
    dims: Mapping[str, int] | None = None,
    shapes: Mapping[str, Sequence[int]] | None = None,
    entry: str = "main",
) -> IRModule:
    """A typed module in which named dimensions have these sizes, and the entry's parameters these shapes."""
    module = _typed_if_possible(module)
    function: Function = module[entry]
    fixed = FixedInputs({param.name_hint: param.type_annotation for param in function.params}, dims, shapes)
    param_types = {
        param: fixed.types[param.name_hint] for param in function.params if param.name_hint in (shapes or ())
    }
    functions = {**module.functions, entry: _with_types(function, param_types, fixed.sizes)}
    return infer_types(module.with_functions(functions))


def _typed_if_possible(module: IRModule) -> IRModule:
    """Types tell which annotations are checks, and so must stay. Some modules have none until their sizes are fixed."""
    try:
        return infer_types(module)
    except TypeCheckError:
        return module


class FixedInputs:
    """The inputs' types once `dims` and `shapes` are applied, and the sizes of names that this settles."""

    def __init__(
        self,
        declared: Mapping[str, Type | None],
        dims: Mapping[str, int] | None,
        shapes: Mapping[str, Sequence[int]] | None,
    ) -> None:
        names = list(dict.fromkeys(name for each in declared.values() if each for name in size_names(each)))
        self.sizes: dict[str, Dim] = {}
        for name, size in (dims or {}).items():
            if name not in names:
                raise WorkbenchError(
                    f"no input has a dimension named {name}; the names are: {', '.join(names) or 'none'}"
                )
            self.sizes[name] = _size(size, name)
        given = {name: self._fit(name, declared, shape) for name, shape in (shapes or {}).items()}
        self.types: dict[str, Any] = {
            name: given.get(name) or (each and substitute_dims(each, self.sizes)) for name, each in declared.items()
        }

    def _fit(self, name: str, declared: Mapping[str, Type | None], shape: Sequence[int]) -> TensorType:
        if name not in declared:
            raise WorkbenchError(f"there is no input named {name}; the inputs are: {', '.join(declared) or 'none'}")
        type_, sizes = declared[name], [_size(size, name) for size in shape]
        if not isinstance(type_, TensorType):
            raise WorkbenchError(f"{name} is not declared as a tensor, so it takes no shape")
        fits = type_.shape is None or type_.rank == len(sizes)
        for dim, size in zip(type_.shape or (), sizes, strict=False):
            if isinstance(dim, SymbolicDim) and dim.name and self.sizes.setdefault(dim.name, size) != size:
                raise WorkbenchError(
                    f"the shape of {name} makes {dim} {size}, but it is {self.sizes[dim.name]} elsewhere"
                )
            fits = fits and (not isinstance(dim, int) or dim == size)
        if not fits:
            raise WorkbenchError(f"{name} is {type_}, which cannot have the shape {tuple(sizes)}")
        return TensorType(sizes, type_.dtype)


def _size(size: Any, name: str) -> int:
    dim = as_dim(size)
    if not isinstance(dim, int) or dim < 0:
        raise WorkbenchError(f"the size given for {name} must be a non-negative integer, not {size!r}")
    return dim


def _with_types(entry: Function, param_types: Mapping[Var, Type], sizes: Mapping[str, Dim]) -> Function:
    """Dynamic annotations that inference can find again are erased, so that it may find more exact ones."""
    order = post_order(entry)
    calls = [term for term in order if isinstance(term, Call) and getattr(term.op, "is_primitive", False)]
    counts = Counter(call.op for call in calls)
    fused: list[Any] = [call.op for call in calls if counts[call.op] == 1 and not _is_checked(call)]
    inferable: set[Expr] = {param for function in fused for param in function.params}
    inferable.update(each for each in (entry, *fused) if not narrows(each.ret_type, each.body.known_type))
    inferable.update(term.var for term in order if isinstance(term, Let) and not _says_otherwise(term))

    def updated(owner: Expr, annotation: Type | None) -> Type | None:
        if annotation is None or is_static(annotation):
            return annotation
        return None if owner in inferable else substitute_dims(annotation, sizes)

    def update(old: Expr, new: Expr) -> Expr:
        if isinstance(new, Var):
            return new.replace(type_annotation=param_types.get(new) or updated(old, new.type_annotation))
        return new.replace(ret_type=updated(old, new.ret_type)) if isinstance(new, Function) else new

    result: Function = rewrite(entry, update)
    return result


def _is_checked(call: Any) -> bool:
    return narrows_arguments([param.type_annotation for param in call.op.params], [arg.known_type for arg in call.args])


def _says_otherwise(let: Let) -> bool:
    """Whether the annotation says less than the value's type, to join unlike shapes, or more, which is checked."""
    if _holds_unknown_sizes_in_a_cell(let.var.type_annotation):  # Later writes may have other sizes than the first.
        return True
    return let.value.known_type is not None and let.var.type_annotation != let.value.known_type


def _holds_unknown_sizes_in_a_cell(type_: Type | None) -> bool:
    cells = (part for part in (types_within(type_) if type_ else ()) if isinstance(part, RefType))
    tensors = (part for cell in cells for part in types_within(cell) if isinstance(part, TensorType))
    return any(tensor.shape is None or ANY in tensor.shape for tensor in tensors)
