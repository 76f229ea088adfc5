"""Listing, reading, making and storing any node, from the one declaration of its fields."""

from workbench.ir.node import Node, binder, hint, node
from workbench.ir.reflection import get_attr, global_key, list_attr_names, make_node, type_key, visit_attrs
from workbench.ir.serialize import load_json, save_json

__all__ = [
    "Node",
    "binder",
    "get_attr",
    "global_key",
    "hint",
    "list_attr_names",
    "load_json",
    "make_node",
    "node",
    "save_json",
    "type_key",
    "visit_attrs",
]
