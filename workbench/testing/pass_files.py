"""Pass tests as text files, with each input beside its expected output."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

from workbench.errors import FormatError, WorkbenchError
from workbench.formats import parse
from workbench.formats.atomic import FilePath
from workbench.formats.reading import read_text
from workbench.ir import IRModule
from workbench.ir.equality import explain_difference
from workbench.transform import InferType, Pass, Sequential, default_pipeline
from workbench.transform.catalogue import find_pass, with_options
from workbench.transform.pipeline_text import name_and_options, split_pipeline

_KEYWORD = re.compile(r"^(passes|params|definitions|input|output|error):", re.MULTILINE)
_COMMENT_LINE = re.compile(r"^[ \t]*//.*", re.MULTILINE)
_DEFINES_FUNCTION = re.compile(r"^\s*def\s+@", re.MULTILINE)


def check_pass_file(path: FilePath, passes: Iterable[Pass | type[Pass]] = ()) -> int:
    """Run every case in a pass test file, and return how many there are.

    Raises `AssertionError` with all the cases that fail. `passes` are your own passes, or classes of passes, which the
    file may then name.
    """
    own = {each.name if isinstance(each, Pass) else each.__name__: each for each in passes}
    cases = list(_read_cases(path))
    if not cases:
        raise FormatError(f"{path} has no case: write `passes:`, `input:` and `output:`, each at the start of a line")
    failures = [f"{case.given.place}: {failure}" for case in cases if (failure := case.failure(own))]
    if failures:
        raise AssertionError("\n\n".join([f"{len(failures)} of {len(cases)} cases failed", *failures]))
    return len(cases)


@dataclass(frozen=True)
class _Section:
    path: str
    line: int
    keyword: str
    text: str

    @property
    def place(self) -> str:
        return f"{self.path}:{self.line}"

    @property
    def padded(self) -> str:
        """Its text at the line and column that it has in the file, so that errors point there."""
        return "\n" * (self.line - 1) + " " * len(f"{self.keyword}:") + self.text


@dataclass(frozen=True)
class _PassCase:
    settings: Mapping[str, str]
    given: _Section
    expected: _Section

    def failure(self, own: Mapping[str, Pass | type[Pass]]) -> str | None:
        """What went wrong, or None."""
        wanted = self.expected.text.strip()
        try:
            # Outside the inner `try`, so that a slip in the test cannot pass for the error that it expects.
            pipeline, program = self._pipeline(own), self._parse(self.given)
            if self.expected.keyword == "error":
                try:
                    return f"expected an error, but the result is\n{pipeline(program)}"
                except WorkbenchError as error:
                    return None if wanted in str(error) else f"expected an error with {wanted!r}, but got\n{error}"
            expected = InferType()(program if wanted == "unchanged" else self._parse(self.expected))
            actual = pipeline(program)
        except WorkbenchError as error:
            return str(error)
        difference = explain_difference(actual, expected)
        return difference and f"the result (left) is not the output (right): {difference}\nThe result is\n{actual}"

    def _pipeline(self, own: Mapping[str, Pass | type[Pass]]) -> Pass:
        known = {"default": Sequential(default_pipeline()), **own}
        written = map(name_and_options, split_pipeline(self.settings["passes"]))
        return Sequential([with_options(known.get(name) or find_pass(name), options) for name, options in written])

    def _parse(self, section: _Section) -> IRModule:
        text = section.padded
        if not _DEFINES_FUNCTION.search(text):
            text = f"def @main({' '.join(self.settings['params'].split())}) {{{text}\n}}"
        return parse(f"{text}\n{self.settings['definitions']}", section.path)


def _read_sections(path: FilePath) -> Iterator[_Section]:
    preamble, *parts = _KEYWORD.split(_COMMENT_LINE.sub("", read_text(path)))
    if preamble.strip():
        raise FormatError(f"{path} must start with `passes:`; a comment starts with //")
    line = 1 + preamble.count("\n")
    for keyword, text in zip(parts[::2], parts[1::2], strict=True):
        yield _Section(str(path), line, keyword, text)
        line += text.count("\n")


def _read_cases(path: FilePath) -> Iterator[_PassCase]:
    settings = {"passes": "", "params": "", "definitions": ""}
    sections = _read_sections(path)
    for section in sections:
        if section.keyword in settings:
            settings = settings | {section.keyword: section.text}
            continue
        if section.keyword != "input":
            raise FormatError(f"{section.place}: `{section.keyword}:` must follow an `input:`")
        if not split_pipeline(settings["passes"]):
            raise FormatError(f"{section.place}: name the passes with `passes:` before this `input:`")
        expected = next(sections, None)
        if expected is None or expected.keyword not in ("output", "error") or not expected.text.strip():
            raise FormatError(f"{section.place}: this `input:` needs an `output:` or an `error:`, with text, after it")
        yield _PassCase(settings, section, expected)
