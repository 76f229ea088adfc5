"""Kind checking: that each type is made of parts that may stand where they do."""

from workbench.errors import TypeCheckError
from workbench.ir import (
    FuncType,
    GlobalTypeVar,
    IncompleteType,
    IRModule,
    Type,
    TypeCall,
    TypeConstraint,
    TypeData,
    TypeKind,
    TypeVar,
    types_within,
)


def check_kind(type_: Type | TypeData, module: IRModule | None = None) -> TypeKind:
    """The kind of a type. Raises `TypeCheckError` if one of its parts has the wrong kind."""
    module = module or IRModule()
    if isinstance(type_, TypeData):
        check_definition(type_, module)
        return TypeKind.TypeData
    if isinstance(type_, TypeVar | GlobalTypeVar | IncompleteType):
        return type_.kind
    values = type_.parts()
    if isinstance(type_, TypeCall):
        _check_application(type_, module)
        values = tuple(type_.args)
    elif isinstance(type_, FuncType):
        values = (*type_.arg_types, type_.ret_type)
        for constraint in type_.type_constraints:
            _expect(constraint, TypeKind.Constraint, module)
    for part in values:
        check_value_kind(part, module)
    return TypeKind.Constraint if isinstance(type_, TypeConstraint) else TypeKind.Type


def check_value_kind(type_: Type, module: IRModule) -> None:
    """Raise `TypeCheckError` unless a value can have this type."""
    _expect(type_, TypeKind.Type, module)


def check_definition(definition: TypeData, module: IRModule) -> None:
    _expect(definition.header, TypeKind.AdtHandle, module)
    for constructor in definition.constructors:
        try:
            if constructor.belong_to != definition.header:
                raise TypeCheckError(f"it belongs to {constructor.belong_to}, not to {definition.header}")
            for field in constructor.inputs:
                check_value_kind(field, module)
                inner = [param for part in types_within(field) for param in getattr(part, "type_params", ())]
                for part in types_within(field):
                    if isinstance(part, TypeVar) and part not in (*definition.type_vars, *inner):
                        raise TypeCheckError(f"{part} is not a parameter of {definition.header}")
        except TypeCheckError as error:
            raise TypeCheckError(
                f"in the constructor {constructor.name_hint}: {error.message}", constructor.span
            ) from None


def _expect(type_: Type, kind: TypeKind, module: IRModule) -> None:
    found = check_kind(type_, module)
    if found is not kind:
        raise TypeCheckError(f"{type_} has the kind {found.name}, where {kind.name} is needed")


def _check_application(call: TypeCall, module: IRModule) -> None:
    if not isinstance(call.func, GlobalTypeVar):
        raise TypeCheckError(f"only a data type takes type arguments, and {call.func} is not one")
    _expect(call.func, TypeKind.AdtHandle, module)
    if call.func not in module:
        raise TypeCheckError(f"the module does not define the type {call.func}")
    wanted = len(module[call.func].type_vars)
    if wanted != len(call.args):
        raise TypeCheckError(f"{call.func} takes {wanted} type arguments, not {len(call.args)}")
