"""A whole text: its version line, its definitions, and a bare expression that becomes `@main`."""

import re
from collections.abc import Mapping

from workbench.errors import WorkbenchError
from workbench.formats.text.expressions import ExpressionReader
from workbench.formats.text.lexer import Lexer, Token
from workbench.formats.text.syntax import Phrase, read_phrases
from workbench.formats.text.types import TypeReader
from workbench.formats.text.values import ValueReader
from workbench.ir import Constant, Constructor, Function, GlobalTypeVar, IRModule, building_from, paused_gc
from workbench.ir.notation import TEXT_VERSION


@paused_gc()
def parse(text: str, source_name: str = "<text>", constants: Mapping[int, Constant] | None = None) -> IRModule:
    """Parse Relay text into a module. `source_name` is the file name in spans and errors.

    A bare function is `@main`. Any other bare expression is its body, with the `free_var` lines as parameters.
    Where the text has no metadata, `constants` may supply `meta[relay.Constant][i]` by index.
    """
    if not isinstance(text, str):
        raise WorkbenchError(f"parse takes text, not a {type(text).__name__}; load opens a file")
    lexer = Lexer(text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n"), source_name)
    items = read_phrases(lexer).children
    if not items:
        raise lexer.error(Token("", "", 0, 0), "there is no program here: the text is empty")
    if items[0].type == "VERSION":
        _check_version(lexer, items.pop(0))
    with building_from(None):
        return _read_module(ValueReader(lexer, constants), items)


def _check_version(lexer: Lexer, token: Token) -> None:
    version = token.text.split('"')[1]
    if not re.fullmatch(r"[0-9]{1,9}(\.[0-9]{1,9})*", version):
        raise lexer.error(token, f"{version!r} is not a version")
    if [*map(int, version.split("."))] > [*map(int, TEXT_VERSION.split("."))]:
        raise lexer.error(token, f"this text has version {version}, which is newer than the {TEXT_VERSION} read here")


def _read_module(values: ValueReader, items: list[Phrase]) -> IRModule:
    module, lexer = IRModule(), values.lexer
    values.metadata  # noqa: B018 (a damaged section is an error even if nothing refers to it)
    type_names = {item.children[0].name for item in items if item.type == "type_definition"}
    is_fragment = [item.type for item in items if item.type != "free_constructor"] == ["block"]
    types = TypeReader(values, type_names, allows_free=is_fragment)
    constructors = _read_data_types(module, values, types, items)
    expressions = ExpressionReader(values, types, constructors, is_fragment)
    for item in items:
        if item.type == "function_definition":
            name = item.children[1]
            if name.name in module.functions:
                raise lexer.error(name, f"{name.text} is defined twice")
            module[name.name] = expressions.definition(item)
        elif item.type == "block":
            if "main" in module.functions:
                raise lexer.error(item, "this expression is outside any function, and @main is defined already")
            body, free = expressions.fragment(item), expressions.free_vars
            if not isinstance(body, Function) or free:
                body = Function(free, body, provenance=body.provenance)
            module["main"] = body
    return module


def _read_data_types(
    module: IRModule, values: ValueReader, types: TypeReader, items: list[Phrase]
) -> dict[str, Constructor]:
    """Add the data types to `module`, and give the constructors by their spelling."""
    constructors: dict[str, Constructor] = {}

    def declare(phrase: Phrase, constructor: Constructor) -> None:
        name = phrase.children[0]
        if earlier := constructors.get(name.text):
            raise values.lexer.error(name, f"{earlier.belong_to} has a constructor named {name.text} already")
        constructors[name.text] = constructor

    for item in items:
        if item.type == "type_definition":
            name, definition = item.children[0], types.definition(item)
            if name.name in module.type_definitions:
                raise values.lexer.error(name, f"the type {name.text} is defined twice")
            for phrase, constructor in zip(item.children[2:], definition.constructors, strict=True):
                declare(phrase, constructor)
            with values.blaming(name):
                module[name.name] = definition
        elif item.type == "free_constructor":
            phrase, owner = item.children
            reader = TypeReader(values, set(), allows_free=True)
            declare(phrase, reader.constructor(phrase, GlobalTypeVar(owner.name)))
    return constructors
