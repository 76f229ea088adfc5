"""The edits that change more than one part of a draft. Each returns a new draft."""

from collections.abc import Sequence
from dataclasses import replace

from workbench.errors import WorkbenchError
from workbench.ir import (
    Atom,
    Call,
    Expr,
    Function,
    GlobalVar,
    If,
    IRModule,
    TensorType,
    Tuple,
    TupleGetItem,
    Type,
    describe,
    post_order,
)
from workbench.widgets.builder.draft import Draft
from workbench.widgets.builder.recipes import arguments


def add_node(draft: Draft, node: Expr, inputs: Sequence[Expr]) -> Draft:
    """The node replaces an output that it uses, so a chain of nodes needs no choice of outputs.

    It stays loose if, as the output, it would contradict the function's declared return type.
    """
    draft = replace(draft, loose=(*draft.loose, node))
    outputs: tuple[Expr, ...] = draft.outputs
    if all(isinstance(draft.value_of(each), Atom) for each in outputs) and len(outputs) <= 1:
        outputs = (node,)
    elif used := [at for at, each in enumerate(outputs) if each in inputs]:
        outputs = tuple(node if at == used[0] else each for at, each in enumerate(outputs) if at not in used[1:])
    as_loose, as_output = draft.tidied(), replace(draft, outputs=outputs).tidied()
    is_declared = as_loose.source[draft.name].ret_type is not None
    return as_loose if is_declared and as_output.type_error and not as_loose.type_error else as_output


def replace_node(draft: Draft, old: Expr, new: Expr, set_free: Sequence[Expr] = ()) -> Draft:
    """`set_free` are operands of `old` that `new` does not use. They become loose if nothing else uses them."""
    # A tensor type that was written on a let, as in a saved text, would contradict a change of shape.
    changed = draft.dependents(old)
    fixed = [var for var, _ in draft.lets if var in changed and isinstance(var.type_annotation, TensorType)]
    opened = {var: var.replace(type_annotation=None, known_type=None) for var in fixed if var is not old}
    edited = draft.substituted({**opened, old: new})
    if new not in edited.nodes and edited.source.contents() == draft.source.contents():
        raise unknown_node(old)
    return replace(edited, loose=(*edited.loose, *set_free)).tidied()


def delete_node(draft: Draft, node: Expr) -> Draft:
    """See `Editor.delete`."""
    value = draft.value_of(node)
    parts = () if isinstance(value, Atom) else arguments(value)
    gone = {node} if parts else draft.dependents(node)
    if parts and isinstance(value, Call):  # The fields of a call's result go with it.
        gone |= {each for each in draft.nodes if isinstance(each, TupleGetItem) and each.tuple_value is node}
    users = (each for each in draft.nodes if each in gone and isinstance(each, Call | Tuple | If))
    set_free = parts or [part for each in users for part in arguments(each) if not isinstance(part, Atom)]
    edited = replace(
        draft,
        inputs=tuple(each for each in draft.inputs if each not in gone),
        lets=tuple(pair for pair in draft.lets if pair[0] not in gone),
        outputs=tuple(each for each in draft.outputs if parts or each not in gone),
        loose=tuple(each for each in (*draft.loose, *set_free) if each not in gone and draft.is_in_scope(each)),
    )
    return (edited.substituted(dict.fromkeys(gone, parts[isinstance(value, If)])) if parts else edited).tidied()


def add_function(draft: Draft, name: str, result_type: Type | None) -> Draft:
    functions = {**draft.source.functions, name: Function([], Tuple([]), result_type)}
    return replace(draft, source=draft.source.with_functions(functions)).opened(name).tidied()


def redeclare_function(draft: Draft, name: str, result_type: Type | None) -> Draft:
    """Give the open function another name and return type."""
    old = _other_than_main(draft)
    draft = draft.substituted(dict.fromkeys(_references(draft, old), GlobalVar(name)))
    functions = dict(draft.source.functions)
    functions[name] = functions.pop(old).replace(ret_type=result_type)
    return replace(draft, source=draft.source.with_functions(functions), name=name).tidied()


def delete_function(draft: Draft) -> Draft:
    """Remove the open function, and open `main`."""
    name, draft = _other_than_main(draft), draft.opened("main")
    functions = {each: function for each, function in draft.source.functions.items() if each != name}
    parked = {each: nodes for each, nodes in draft.parked.items() if each != name}
    draft = replace(draft, source=draft.source.with_functions(functions), parked=parked)
    if _references(draft, name):
        raise WorkbenchError(f"@{name} is still used: delete its calls first")
    return draft.tidied()


def first_draft(module: IRModule) -> Draft:
    """Without the annotations that inference wrote on lets, which would contradict any change of shape."""
    draft = Draft.of(module)
    if not module.is_typed:
        return draft
    inferred = [
        name
        for name, value in draft.lets
        if name.type_annotation == value.known_type and not isinstance(value, Function)
    ]
    return Draft.of(draft.substituted({each: each.replace(type_annotation=None) for each in inferred}).saved)


def unknown_node(node: Expr) -> WorkbenchError:
    return WorkbenchError(f"{describe(node)} is not in the open function, or an edit has since replaced it")


def _other_than_main(draft: Draft) -> str:
    if draft.name == "main":
        raise WorkbenchError("@main cannot be renamed or deleted")
    return draft.name


def _references(draft: Draft, name: str) -> list[GlobalVar]:
    terms = (term for each in draft.shown.functions.values() for term in post_order(each))
    return [term for term in terms if isinstance(term, GlobalVar) and term.name_hint == name]
