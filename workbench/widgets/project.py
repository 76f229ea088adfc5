"""The one program that a Workbench is about: where it came from, and its trace through some passes."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from workbench.debug import Trace, load_trace, optimizers, trace
from workbench.debug.tracing.loading import holds_trace
from workbench.errors import FormatError, WorkbenchError
from workbench.formats.files import load_module
from workbench.ir import IRModule
from workbench.transform import default_pipeline
from workbench.vm import pipeline
from workbench.widgets.lab import shipped_notebooks

PIPELINES = {"default passes": default_pipeline, "the VM's passes": pipeline, **optimizers.NAMES}
AS_SAVED = "as saved"
EXAMPLES = {
    "A dense network": ["dense.relay"],
    "Dead code": ["dead_code.relay"],
    "Recursion: Fibonacci": ["fibonacci.relay"],
    "Lists and references": ["list_sum.relay"],
    "A small ResNet": ["resnet.onnx"],
    "A small BERT": ["bert.onnx"],
    "Miscompile: a dropped epsilon": ["add_tiny_epsilon.before.onnx", "add_tiny_epsilon.after.onnx"],
    "Miscompile: a residual network": ["residual_net.before.onnx", "residual_net.after.onnx"],
}
_PROGRAM_SUFFIXES = (".onnx", ".relay", ".wbir", ".json", ".txt", ".log")
_CHOICES = f"choose one program, or two to compare, named {', '.join(_PROGRAM_SUFFIXES)}"
_EARLIER = re.compile(r"before|orig\w*|old|base(line)?|source|src|input|in|raw|ref(erence)?|unopt\w*|pre|fp32|float32")
_LATER = re.compile(r"after|opt\w*|new|out(put)?|sim(pl\w*)?|slim\w*|fused|quant\w*|post|fp16|float16|int8")


@dataclass(frozen=True)
class Project:
    name: str
    module: IRModule
    model: Any = None
    """The user's own ONNX model, which an outside optimiser must get in place of our export."""
    saved_trace: Trace | None = None

    @classmethod
    def open(cls, paths: Sequence[str | os.PathLike[str]]) -> "Project":
        """One program or trace, or two programs to compare. Other files are taken to be a model's weights."""
        files = [Path(path).expanduser() for path in paths]
        programs = [each for each in files if each.suffix.lower() in _PROGRAM_SUFFIXES or len(files) == 1]
        if len(programs) == 2:
            before, after = _in_order(*programs)
            return cls._of_trace(Trace.of_pair(before, after))
        if len(programs) != 1:
            raise FormatError(_CHOICES)
        try:
            return cls._open_one(programs[0])
        except FormatError as error:
            if isinstance(error.__cause__, UnicodeDecodeError) and programs[0].suffix.lower() not in _PROGRAM_SUFFIXES:
                raise FormatError(f"{programs[0]} is not a program: {_CHOICES}") from error
            raise

    @classmethod
    def _open_one(cls, path: Path) -> "Project":
        suffix = path.suffix.lower()
        if suffix == ".log" or holds_trace(path):
            return cls._of_trace(load_trace(path))
        module = load_module(path)
        if suffix != ".onnx":
            return cls(path.name, module)
        from workbench.formats.onnx import read_model

        return cls(path.name, module, read_model(path))

    @classmethod
    def example(cls, title: str) -> "Project":
        if title not in EXAMPLES:
            raise WorkbenchError(f"there is no example {title!r}; there are: {', '.join(EXAMPLES)}")
        return cls.open([shipped_notebooks() / "data" / name for name in EXAMPLES[title]])

    @classmethod
    def _of_trace(cls, opened: Trace) -> "Project":
        return cls(opened.name, opened.modules[0], saved_trace=opened)

    @property
    def pipelines(self) -> list[str]:
        """What `trace` takes."""
        return [AS_SAVED] * (self.saved_trace is not None) + list(PIPELINES)

    def trace(self, name: str) -> Trace:
        if name not in self.pipelines:
            raise WorkbenchError(f"there are no passes named {name!r}; there are: {', '.join(self.pipelines)}")
        if self.saved_trace is not None:
            return self.saved_trace if name == AS_SAVED else self.saved_trace.retrace(PIPELINES[name]())
        return trace(self.module if self.model is None else self.model, PIPELINES[name]())


def _in_order(first: Path, second: Path) -> list[Path]:
    """Which was made from which, as far as their names tell. A browser gives files in no useful order."""

    def lateness(path: Path) -> tuple[object, ...]:
        stem = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", path.stem).lower()
        words = set(re.split(r"[\W_]+", stem))
        hints = sum(bool(_LATER.fullmatch(word)) - bool(_EARLIER.fullmatch(word)) for word in words)
        return ("after" in stem) - ("before" in stem), hints, re.sub(r"\d+", lambda digits: digits[0].zfill(20), stem)

    return sorted((first, second), key=lateness)
