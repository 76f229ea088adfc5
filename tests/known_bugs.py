"""Reproduce every row of docs/bugs.md: `python -m tests.known_bugs [--save FOLDER] [ROW ...]`.

Each model is traced or compared, and the case is saved. Its `repro.py`, which uses nothing of ours, must then fail.
The status is 1 if a row no longer shows, as when a tool has been mended.
"""

import argparse
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import onnx

import workbench as wb

PAGE = Path(__file__).parent.parent / "docs/bugs.md"


class Bug(NamedTuple):
    number: int
    tool: str
    """An optimiser, or a backend if there is no `step`."""
    step: str
    model: onnx.ModelProto


def listed_bugs():
    for section in PAGE.read_text(encoding="utf-8").split("\n## ")[1:]:
        tool = section.partition("\n")[0].rpartition(" ")[0].replace(" ", "").lower()
        for number, step, opset, text in re.findall(
            r"^\| (\d+) \| (?:`(.+?)` \| )?.*\| (\d+) \| `(.+)` \|$", section, re.M
        ):
            yield Bug(
                int(number),
                tool,
                step,
                onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : {opset}]> g {text}'),
            )


def first_bad(bug):
    if bug.step:
        return wb.trace(bug.model, getattr(wb.optimizers, bug.tool)()).first_bad
    verdict = wb.compare_backends(bug.model, "interpreter", bug.tool)
    return verdict.step if verdict.bad else None


def reproduce(bug, folder):
    """Whether it shows, and what was seen."""
    step = first_bad(bug)
    if step is None or not step.name.endswith(bug.step):
        return False, f"the first bad step is {step and step.name}"
    wb.reduce(step).save(folder)
    done = subprocess.run([sys.executable, folder / "repro.py"], capture_output=True, text=True, check=False)
    last_words = done.stderr.strip().rpartition("\n")[2] or f"status {done.returncode}"
    has_failed = "FAILED" in done.stderr or (step.verdict.kind == "crashed" and done.returncode != 0)
    return has_failed, f"{step.verdict.kind}: {last_words[:160]}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", type=int)
    parser.add_argument("--save", type=Path, metavar="FOLDER", help="keep each case, in a folder named by its row")
    arguments, missing = parser.parse_args(), 0
    with tempfile.TemporaryDirectory() as scratch:
        for bug in listed_bugs():
            if bug.number in arguments.rows or not arguments.rows:
                shows, seen = reproduce(bug, (arguments.save or Path(scratch)) / str(bug.number))
                print(
                    f"{bug.number:3} {'shows' if shows else 'DOES NOT SHOW'}  {bug.tool} {bug.step}  {seen}", flush=True
                )
                missing += not shows
    return int(missing > 0)


if __name__ == "__main__":
    sys.exit(main())
