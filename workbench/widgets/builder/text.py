"""A draft as the text that is edited, and back again with the names and weights that the text leaves out."""

import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import count
from typing import Any

from workbench.formats import parse
from workbench.ir import Constant, Expr, IRModule, MissingConstant, Term, post_order, roots_of
from workbench.ir.printer import listing
from workbench.ir.provenance import Provenance

_REFERENCE = re.compile(r'"(?:\\.|[^"\\\n])*"|meta\[relay\.Constant\]\[(\d+)\]')  # Or a string, to pass over it.
_DEFINITION = re.compile(r'\s*def (@(?:"(?:\\.|[^"\\])*"|[^\s(\[]+))')
_ASSIGNMENT = re.compile(r'\s*(?:let )?(%(?:"(?:\\.|[^"\\])*"|[^\s:=]+))\s*[:=]')


class EditedText:
    """`numbers` holds the `i` of each `meta[relay.Constant][i]`, and gains those of new constants.

    It is shared by all the states of a program, so a text from before an edit still means the same constants.
    """

    def __init__(self, module: IRModule, numbers: dict[Constant, int]) -> None:
        self._module, self._numbers, self._listing = module, numbers, listing(module, show_types=False)
        terms = (term for root in roots_of(module) for term in post_order(root))
        taken = {*numbers.values(), *(term.index for term in terms if isinstance(term, MissingConstant))}
        free = (number for number in count() if number not in taken)
        self._plain_numbers = {constant: number for number, constant in sorted(self._listing.constants.items())}
        numbers.update({constant: next(free) for constant in self._plain_numbers if constant not in numbers})
        self.text = _renumbered(self._listing.text, {at: numbers[each] for each, at in self._plain_numbers.items()})

    def read(self, text: str) -> IRModule:
        """The module that an edited text spells. It has the model's names wherever a line still has its operator."""
        module = parse(text, "text", {number: constant for constant, number in self._numbers.items()})
        earlier = dict(_keyed([line.text for line in self._listing.lines]))
        nodes_by_line: dict[int, Expr] = {}
        for key, at in _keyed(text.splitlines()):
            if key in earlier and (nodes := self._listing.lines[earlier[key]].nodes):
                nodes_by_line.setdefault(at + 1, nodes[0])
        functions = {name: _with_names(function, nodes_by_line) for name, function in module.functions.items()}
        return module.replace(functions=functions, attrs={**self._module.attrs, **module.attrs})

    def portable(self, text: str) -> str:
        """An edited text, with the numbers that its constants will have when the module is opened again."""
        gone = len(self._numbers) + max(self._plain_numbers.values(), default=0)
        return _renumbered(text, {at: self._plain_numbers.get(each, gone + at) for each, at in self._numbers.items()})


def _renumbered(text: str, numbers: Mapping[int, int]) -> str:
    def reference(match: re.Match[str]) -> str:
        return f"meta[relay.Constant][{numbers[int(match[1])]}]" if int(match[1] or -1) in numbers else match[0]

    return _REFERENCE.sub(reference, text)


def _keyed(lines: Sequence[str]) -> Iterator[tuple[tuple[str, str], int]]:
    """What a line is known by through an edit: its function, and the name that it assigns or else its first word."""
    function = ""
    for at, line in enumerate(lines):
        if definition := _DEFINITION.match(line):
            function = definition[1]
        elif assignment := _ASSIGNMENT.match(line):
            yield (function, assignment[1]), at
        else:
            yield (function, line.strip().partition("(")[0]), at


def _with_names(function: Expr, nodes_by_line: Mapping[int, Expr]) -> Any:
    order = post_order(function)
    # If a line has several matching nodes, the outermost is the one that it defines.
    new_of = {
        nodes_by_line[term.span.line]: term
        for term in order
        if isinstance(term, Expr) and term.span and _is_alike(term, nodes_by_line.get(term.span.line))
    }
    old_of = {new: old for old, new in new_of.items() if old.origin or old.scope or old.value_name}
    done: dict[Term, Term] = {}
    for term in order:
        new = term.with_children([done[child] for child in term.children()])
        if isinstance(term, Expr) and (old := old_of.get(term)):
            new = new.replace(provenance=Provenance(term.span, old.origin, old.scope), value_name=old.value_name)
        done[term] = new
    return done[function]


def _is_alike(new: Expr, old: Expr | None) -> bool:
    is_step = type(new) is type(old) and bool(new.children())
    return is_step and getattr(new, "op_name", None) == getattr(old, "op_name", None)
