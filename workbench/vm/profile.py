"""Where a run's time went."""

import html
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from statistics import median
from typing import Self

from workbench.analysis.cost import op_calls
from workbench.interpreter.values import Value
from workbench.ir import Array, Call, Expr, Function, IRModule, source_of
from workbench.vm.bytecode import Bytecode
from workbench.wording import count_text

_ROWS_SHOWN = 25
_FEWEST_RUNS, _MOST_RUNS = 3, 25
_USUAL_SECONDS, _MOST_SECONDS = 0.5, 10.0  # For all the runs of a median profile.
_HEADINGS = ("kernel", "calls", "ms", "share", "GFLOP/s", "result", "from")


@dataclass(frozen=True)
class KernelProfile:
    """One call in the compiled module: `node`, which is of an operator or of a fused function."""

    name: str
    calls: int
    seconds: float
    flops: int
    node: Call
    is_fallback: bool
    samples: Sequence[float] = ()
    """Its time in each run, where `seconds` is the median of several."""

    @property
    def gflops(self) -> float:
        """Billions of operations a second, counted as the operator defines them."""
        return self.flops / self.seconds / 1e9 if self.seconds else 0.0

    @property
    def nodes(self) -> list[Call]:
        """The calls of operators that the kernel computes."""
        return list(op_calls(self.node.op)) if isinstance(self.node.op, Function) else [self.node]

    @property
    def origin(self) -> tuple[str, ...]:
        """The names of the ONNX nodes behind it."""
        return tuple(dict.fromkeys(name for call in (*self.nodes, self.node) for name in call.origin))


@dataclass(frozen=True, repr=False)
class Profile:
    """The kernels that ran, slowest first. Their nodes belong to `module`, the program after its passes."""

    rows: Sequence[KernelProfile]
    seconds: float
    module: IRModule
    result: Value = field(compare=False)
    runs: int = 1

    @classmethod
    def of(cls, code: Bytecode, counters: Array, seconds: float, result: Value) -> Self:
        rows = [
            KernelProfile(site.name, calls, nanoseconds / 1e9, flops, site.call, site.is_fallback)
            for site, (calls, nanoseconds, flops) in zip(code.sites, counters.tolist(), strict=True)
            if calls
        ]
        return cls(sorted(rows, key=lambda row: -row.seconds), seconds, code.module, result)

    def seconds_by_node(self) -> dict[Expr, float]:
        """The time of each call in `module`, as a drawing's colouring takes it."""
        times: dict[Expr, float] = {}
        for row in self.rows:
            times[row.node] = times.get(row.node, 0.0) + row.seconds
        return times

    def __repr__(self) -> str:
        table = [_HEADINGS, *self._cells()]
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        specs = [f"{side}{width}" for side, width in zip("<>>>><<", widths, strict=True)]
        lines = ["  ".join(map(format, row, specs)) for row in table]
        return "\n".join([*map(str.rstrip, lines), self._summary()])

    def _repr_html_(self) -> str:
        head = "".join(f"<th>{heading}</th>" for heading in _HEADINGS)
        rows = ("".join(f"<td>{html.escape(cell)}</td>" for cell in row) for row in self._cells())
        return f"<table><tr>{head}</tr>{''.join(f'<tr>{row}</tr>' for row in rows)}</table><p>{self._summary()}</p>"

    def _cells(self) -> list[tuple[str, ...]]:
        return [
            (
                row.name + " (NumPy)" * row.is_fallback,
                f"{row.calls:,}",
                f"{row.seconds * 1e3:.3f}",
                f"{row.seconds / self.seconds:.1%}",
                f"{row.gflops:.1f}",
                str(row.node.checked_type),
                _source(row),
            )
            for row in self.rows[:_ROWS_SHOWN]
        ]

    def _summary(self) -> str:
        shown = f", of which the slowest {_ROWS_SHOWN} are shown" * (len(self.rows) > _ROWS_SHOWN)
        in_kernels = sum(row.seconds for row in self.rows)
        count = count_text(len(self.rows), "kernel")
        medians = f"; medians of {self.runs} runs" * (self.runs > 1)
        return f"{self.seconds * 1e3:.3f} ms in all; {in_kernels * 1e3:.3f} ms in {count}{shown}{medians}"


def median_profile(run: Callable[[], Profile]) -> Profile:
    """Each kernel's median time over several runs, after one that pays for cold caches and fresh memory."""
    last, started = run(), time.perf_counter()
    samples: dict[Call, list[float]] = {}
    outside_kernels: list[float] = []
    while (count := len(outside_kernels)) < _MOST_RUNS:
        if time.perf_counter() - started > (_MOST_SECONDS if count < _FEWEST_RUNS else _USUAL_SECONDS):
            break
        last = run()
        outside_kernels.append(last.seconds - sum(row.seconds for row in last.rows))
        for row in last.rows:
            samples.setdefault(row.node, []).append(row.seconds)
    rows = [replace(row, seconds=median(samples[row.node]), samples=samples[row.node]) for row in last.rows]
    seconds = sum(row.seconds for row in rows) + median(outside_kernels)
    return replace(last, rows=sorted(rows, key=lambda row: -row.seconds), seconds=seconds, runs=len(outside_kernels))


def _source(row: KernelProfile) -> str:
    if origin := row.origin:
        return origin[0] + f" and {len(origin) - 1} more" * (len(origin) > 1)
    return source_of(row.node)
