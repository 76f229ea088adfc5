"""What the VM panel shows of the bytecode, a paused run and a profile, as plain data."""

from workbench.analysis.cost import op_calls
from workbench.draw.graph.labels import node_title, seconds_text, shape_text, shorten
from workbench.draw.inspector import Json
from workbench.errors import WorkbenchError
from workbench.ir import Call, Expr, Function, post_order, source_of
from workbench.vm.bytecode import Bytecode
from workbench.vm.profile import Profile
from workbench.vm.session import Session
from workbench.widgets.inputs import value_sections
from workbench.wording import count_text

_MOST_FRAMES = 30


def listing_rows(code: Bytecode) -> list[Json]:
    return [{"text": line.text, "function": line.function, "source": source_of(line.node)} for line in code.listing()]


def stack_table(session: Session, chosen_frame: int, register: int) -> Json:
    frames = session.frames(_MOST_FRAMES)
    registers = frames[chosen_frame].registers if chosen_frame < len(frames) else []
    is_chosen = any(each.index == register for each in registers)
    return {
        "address": session.address,
        "depth": session.depth,
        "frames": [{"function": frame.function, "address": frame.address} for frame in frames],
        "frame": chosen_frame,
        "registers": [
            {"index": each.index, "name": each.name or _label(each.node), "type": each.type, "text": each.text}
            for each in registers
        ],
        "register": register,
        "value": _register_sections(session, chosen_frame, register) if is_chosen else None,
    }


def _register_sections(session: Session, chosen_frame: int, register: int) -> list[Json]:
    try:
        return value_sections(session.read(register, chosen_frame))
    except WorkbenchError as error:  # A closure or a reference has no value in Python.
        return [{"title": "", "rows": [], "text": str(error)}]


def _label(node: Expr) -> str:
    """A fused call goes by the last of its operators."""
    is_fused = isinstance(node, Call) and isinstance(node.op, Function)
    return shorten(node_title([node, *(op_calls(node.op) if is_fused else ())][-1]), 24)  # type: ignore[attr-defined]


def linked_addresses(code: Bytecode, node: Expr | None) -> list[int]:
    """The instructions of a node, or of the fused call that it is a part of."""
    if node is None:
        return []
    holders = (
        site.call for site in code.sites if isinstance(site.call.op, Function) and node in post_order(site.call.op.body)
    )
    return code.addresses_of(node) or code.addresses_of(next(holders, node))


def profile_table(profile: Profile, code: Bytecode) -> Json:
    rows = [
        {
            "kernel": row.name + " (NumPy)" * row.is_fallback,
            "detail": f"{shape_text(row.node.known_type)}  {', '.join(row.origin) or source_of(row.node)}".strip(),
            "calls": row.calls,
            "time": row.seconds,
            "timeText": seconds_text(row.seconds),
            "range": f"{seconds_text(min(row.samples))} to {seconds_text(max(row.samples))}",
            "gflops": row.gflops,
            "address": code.addresses_of(row.node)[0],
        }
        for row in profile.rows
    ]
    in_kernels = seconds_text(sum(row.seconds for row in profile.rows))
    summary = f"{seconds_text(profile.seconds)} in all, of which {in_kernels} in {count_text(len(rows), 'kernel')}"
    medians = f"Medians of {count_text(profile.runs, 'run')}"
    return {"rows": rows, "seconds": profile.seconds, "summary": f"{summary}. {medians}."}
