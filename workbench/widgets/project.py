"""The one program that a Workbench is about: where it came from, and its trace through some passes."""

import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from workbench.debug import Step, Trace, load_trace, trace
from workbench.debug.accuracy.samples import read_data
from workbench.debug.frontend import Subject, frontend_for, frontends, module_frontend
from workbench.debug.tracing.loading import holds_trace, program_suffixes
from workbench.errors import FormatError, WorkbenchError
from workbench.formats.files import load_module
from workbench.ir import IRModule
from workbench.transform import Pass, default_pipeline
from workbench.vm import pipeline
from workbench.widgets.lab import shipped_notebooks

PIPELINES: dict[str, Callable[[], list[Pass]]] = {
    "default passes": default_pipeline,
    "the VM's passes": pipeline,
    **{name: steps for frontend in frontends() for name, steps in frontend.optimizers.items()},
}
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
    "Float16: an overflow": ["encoder.onnx", "encoder.float16.onnx", "encoder.data.npz"],
}
_PROGRAM_SUFFIXES = (*program_suffixes(), ".log")
_CHOICES = f"choose one program, or two to compare; the extensions are {', '.join(_PROGRAM_SUFFIXES)}"
_EARLIER = re.compile(r"before|orig\w*|old|base(line)?|source|src|input|in|raw|ref(erence)?|unopt\w*|pre|fp32|float32")
_LATER = re.compile(r"after|opt\w*|new|out(put)?|sim(pl\w*)?|slim\w*|fused|quant\w*|post|fp16|float16|int8")


@dataclass(frozen=True)
class Project:
    name: str
    module: IRModule
    source: Trace | None = None
    """A trace that starts at the user's own model, which an outside optimiser must get in place of our export."""
    saved_trace: Trace | None = None

    @classmethod
    def open(cls, paths: Sequence[str | os.PathLike[str]]) -> "Project":
        """One program or trace, or two programs to compare with any `.npz` inputs. Other files may be weights."""
        files = [Path(path).expanduser() for path in paths]
        programs = [each for each in files if each.suffix.lower() in _PROGRAM_SUFFIXES or len(files) == 1]
        if len(programs) == 2:
            before, after = _in_order(*programs)
            pair, data = Trace.of_pair(before, after), [each for each in files if each.suffix.lower() == ".npz"]
            return cls.of_trace(pair.with_inputs(list(read_data(pair.modules[0], data))) if data else pair)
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
        if path.suffix.lower() == ".log" or holds_trace(path):
            return cls.of_trace(load_trace(path))
        if frontend_for(path) is module_frontend():  # It may be ill-typed, which a trace cannot start with.
            return cls(path.name, load_module(path))
        return cls.of_model(path)

    @classmethod
    def of_model(cls, model: Subject) -> "Project":
        """Of a program in another library's format, or its file."""
        source = trace(model, [])
        return cls(source.name, source.modules[0], source)

    @classmethod
    def example(cls, title: str) -> "Project":
        if title not in EXAMPLES:
            raise WorkbenchError(f"there is no example {title!r}; there are: {', '.join(EXAMPLES)}")
        return cls.open([shipped_notebooks() / "data" / name for name in EXAMPLES[title]])

    @classmethod
    def of_trace(cls, opened: Trace) -> "Project":
        return cls(opened.name, opened.modules[0], opened, opened)

    @property
    def pipelines(self) -> list[str]:
        """What `trace` takes."""
        return [AS_SAVED] * (self.saved_trace is not None) + list(PIPELINES)

    def lowering_step(self) -> Step:
        """The first step of the saved trace that lowers the precision."""
        for step in self.saved_trace.steps if self.saved_trace else ():
            if step.lowers_precision:
                return step
        raise WorkbenchError(
            "there is no lower precision to compare: upload a model, its float16 or quantised version, "
            "and .npz files of inputs, all at once"
        )

    def trace(self, name: str) -> Trace:
        if name not in self.pipelines:
            raise WorkbenchError(f"there are no passes named {name!r}; there are: {', '.join(self.pipelines)}")
        if self.saved_trace is not None and name == AS_SAVED:
            return self.saved_trace
        return self.source.retrace(PIPELINES[name]()) if self.source else trace(self.module, PIPELINES[name]())


def _in_order(first: Path, second: Path) -> list[Path]:
    """Which was made from which, as far as their names tell. A browser gives files in no useful order."""

    def lateness(path: Path) -> tuple[object, ...]:
        stem = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", path.stem).lower()
        words = set(re.split(r"[\W_]+", stem))
        hints = sum(bool(_LATER.fullmatch(word)) - bool(_EARLIER.fullmatch(word)) for word in words)
        return ("after" in stem) - ("before" in stem), hints, re.sub(r"\d+", lambda digits: digits[0].zfill(20), stem)

    return sorted((first, second), key=lateness)
