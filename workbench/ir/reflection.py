"""Looking at any node, and making one, by the names of its class and fields."""

from collections.abc import Callable
from typing import Any

from workbench.errors import WorkbenchError
from workbench.ir.node import Node, Role, conforms, node_class


def type_key(node: Node) -> str:
    """The key under which the node's class is registered."""
    key: str | None = vars(type(node)).get("type_key")
    if key is None or not isinstance(node, Node):
        raise WorkbenchError(f"{type(node).__name__} is not a registered node type: decorate it with @node(type_key)")
    return key


def list_attr_names(node: Node) -> list[str]:
    """The names of the node's fields, in the order of their declaration."""
    declared = node_class(type_key(node)).declared_fields
    return [field.name for field in declared if field.role not in (Role.NOTE, Role.DERIVED)]


def get_attr(node: Node, name: str) -> Any:
    """The value of the node's field `name`."""
    names = list_attr_names(node)
    if name not in names:
        raise WorkbenchError(f"{type_key(node)} has no field {name}; its fields are {', '.join(names) or 'none'}")
    return getattr(node, name)


def visit_attrs(node: Node, fn: Callable[[str, Any], object]) -> None:
    """Call `fn(name, value)` for each field."""
    for name in list_attr_names(node):
        fn(name, getattr(node, name))


def make_node(type_key: str, /, **fields: Any) -> Any:
    """Construct the class registered as `type_key`, checking the fields against their declaration."""
    cls = node_class(type_key)
    declared = {field.name: field for field in cls.declared_fields}
    for name, value in fields.items():
        if name not in declared:
            raise WorkbenchError(f"{type_key} has no field {name}")
        if not conforms(value, declared[name].annotation):
            raise WorkbenchError(f"the field {name} of {type_key} cannot hold this {type(value).__name__}")
    for field in declared.values():
        if field.is_required and field.name not in fields:
            raise WorkbenchError(f"{type_key} needs the field {field.name}")
    return cls(**fields)


def global_key(node: Node) -> str | None:
    """The name of a singleton, such as an operator, and None for any other node."""
    return node.global_key
