"""Runs the manual's examples. `python -m tests.examples [PAGE...]` writes what they print into their pages.

A `text` block right after a `python` block is that block's output. In it, `...` stands for what varies.
"""

import re
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLE = re.compile(
    r"^```python\n(?P<code>.*?)^```\n(?:\n*```text\n(?P<output>.*?)^```\n)?", flags=re.MULTILINE | re.DOTALL
)
SEPARATOR = "\0"


def printed_by(blocks):
    """What each block of code prints. They run as one script, in an empty folder."""
    with tempfile.TemporaryDirectory() as folder:
        script = Path(folder, "examples.py")
        script.write_text(f"print({SEPARATOR!r}, end='')\n".join(blocks), encoding="utf-8")
        result = subprocess.run(
            [sys.executable, "-X", "utf8", script], cwd=folder, capture_output=True, encoding="utf-8"
        )
    assert result.returncode == 0, result.stderr
    return ["".join(f"{line.rstrip()}\n" for line in each.splitlines()) for each in result.stdout.split(SEPARATOR)]


def matches(shown, printed):
    """Within a line, `...` is any part of that line. As a line of its own, it is any number of lines."""
    lines = (
        r"(?:.*\n)*?" if line.strip() == "..." else ".*".join(map(re.escape, line.split("..."))) + r"\n"
        for line in shown.splitlines()
    )
    return re.fullmatch("".join(lines), printed) is not None


def updated(shown, printed):
    """The output to show. Lines with `...` stay wherever they still hold."""
    if matches(shown, printed):
        return shown
    elided = [line for line in shown.splitlines(keepends=True) if "..." in line and line.strip() != "..."]
    lines = printed.splitlines(keepends=True)
    return "".join(next((each for each in elided if matches(each, line)), line) for line in lines)


def refreshed(text):
    """The page, with each output as its example prints it now."""
    examples = list(EXAMPLE.finditer(text))
    outputs = printed_by([example["code"] for example in examples]) if examples else []
    for example, printed in reversed(list(zip(examples, outputs, strict=True))):
        if example["output"] is not None:
            start, end = example.span("output")
            text = text[:start] + updated(example["output"], printed) + text[end:]
    return text


if __name__ == "__main__":
    for page in map(Path, sys.argv[1:] or PAGES):
        page.write_text(refreshed(page.read_text(encoding="utf-8")), encoding="utf-8")
