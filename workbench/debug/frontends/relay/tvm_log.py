"""The modules that TVM's PrintIR, PrintBeforeAll, PrintAfterAll and PassPrintingInstrument write into a log."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from workbench.debug.snapshot import Snapshot
from workbench.errors import FormatError, WorkbenchError
from workbench.formats import parse
from workbench.formats.reading import read_text
from workbench.ir import IRModule

_HEADER = re.compile(
    r"^(?:\[[\d:]+\] [^\n]*?: )?(?:PrintIR\((?P<label>[^\n]*)\):"
    r"|Print IR (?P<chosen_moment>before|after): (?P<chosen_name>[^\n]*?)\s*?$"
    r"|(?P<moment>Before|After) Running Pass:\s*The meta data of the pass - pass name: (?P<name>[^,\n]*),[^\]]*\])",
    re.MULTILINE,
)
_STARTS_PROGRAM = ("def ", "type ", "extern ", "#[")
_SCRATCH = re.compile(r"-malformed-ir|^def @_tmp\b", re.MULTILINE)
_OTHER_LOG_LINE = re.compile(r"^\[[\d:]+\] .*$", re.MULTILINE)


class _LogEntry(NamedTuple):
    name: str
    is_before: bool
    text: str
    is_cut: bool


def is_log(text: str) -> bool:
    return _HEADER.search(text) is not None


def read_log(path: Path, notes: list[str]) -> Iterator[tuple[str, Snapshot]]:
    """The versions of the program, each with the name of the pass that made it."""
    entries = list(_entries(read_text(path)))
    if not entries:
        raise FormatError(f"{path} is not a trace: it holds no output of TVM's PrintIR or printing instruments")
    cut = entries.pop() if entries[-1].is_cut else None
    whole = [entry for entry in entries if not _SCRATCH.search(entry.text)]
    previous, last_text, set_aside = None, "", len(entries) - len(whole)
    for entry, following in zip(whole, [*whole[1:], None], strict=False):
        if following and _is_inner_inference(entry, following):
            continue
        if previous and entry.text == last_text:
            yield from [] if entry.is_before else [(entry.name, previous)]
            continue
        try:
            snapshot = Snapshot.of_module(parse(entry.text, source_name=f"{path.name} ({entry.name})"))
        except WorkbenchError as error:
            snapshot = (previous or Snapshot(IRModule())).unreadable(str(error))
        # InferType changes nothing, so whatever else it is given is a fragment or a pass's unfinished work.
        is_other = previous and entry.name == "InferType" and not snapshot.is_same_as(previous)
        if is_other or (previous and _is_scratch(snapshot.module, previous.module)):
            set_aside += 1
            continue
        if problem := snapshot.type_error:  # It is our inference that fails, often for want of what the log omits.
            snapshot.type_error, snapshot.read_error = None, str(problem)
        if previous is None and snapshot.read_error:
            notes.append(f"The snapshot at {entry.name} cannot be read: {snapshot.read_error}")
            continue
        previous, last_text = snapshot, entry.text
        yield f"before {entry.name}" if entry.is_before else entry.name, snapshot
    if previous is None:
        reason = "It is cut short." if cut else " ".join(notes[:1])
        raise FormatError(f"{path} holds no module that can be read. {reason}".strip())
    if cut:  # As when TVM crashed. The steps before it are still worth having.
        yield cut.name, previous.unreadable(f"{path.name} is cut short")
    if set_aside:
        notes.append(f"{set_aside} snapshots of scratch modules, which passes make for their own use, were set aside.")


def _entries(log: str) -> Iterator[_LogEntry]:
    headers = list(_HEADER.finditer(log))
    for header, following in zip(headers, [*headers[1:], None], strict=False):
        lines = _OTHER_LOG_LINE.sub("", log[header.end() : following.start() if following else None]).splitlines()
        # Whatever else the script printed comes after the last line that closes a definition or the metadata.
        end = max((index for index, line in enumerate(lines) if line.startswith("}")), default=-1)
        start = next((index for index, line in enumerate(lines) if line.startswith(_STARTS_PROGRAM)), 0)
        is_cut = not following and (end < 0 or any(line.startswith(_STARTS_PROGRAM) for line in lines[end + 1 :]))
        is_before = header["moment"] == "Before" or header["chosen_moment"] == "before"
        name = header["name"] or header["chosen_name"] or re.sub(r"^[Aa]fter ", "", header["label"] or "") or "PrintIR"
        yield _LogEntry(name, is_before, "\n".join(lines[start : end + 1]), is_cut)


def _is_inner_inference(entry: _LogEntry, following: _LogEntry) -> bool:
    """A pass ends by running InferType, whose report comes first and would be credited with the pass's work."""
    is_next_report = not (entry.is_before or following.is_before) and following.name != "InferType"
    return entry.name == "InferType" and is_next_report and entry.text == following.text


def _is_scratch(module: IRModule, program: IRModule) -> bool:
    """Passes type and evaluate fragments as modules of their own, whose `main` is not the program's."""
    if "main" not in program.functions:
        return False
    if "main" not in module.functions:
        return True
    ours, theirs = program["main"], module["main"]
    inputs = [[str(param.type_annotation) for param in each.params] for each in (ours, theirs)]
    if len(inputs[0]) != len(inputs[1]):
        return True
    is_typed = module.is_typed and program.is_typed and not ours.type_params
    return is_typed and "?" not in str(inputs) and inputs[0] != inputs[1]
