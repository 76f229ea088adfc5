"""Which operator calls can share a kernel.

A node may join its post-dominator, the nearest node that all its uses flow into, together with all that lies between.
So a group always has one result, and nothing is computed twice.
"""

from collections.abc import Iterable

from workbench.analysis.effects import may_fail
from workbench.ir import (
    Binding,
    Block,
    Call,
    Constant,
    Expr,
    Function,
    Fusion,
    Op,
    RelationError,
    Schedule,
    Step,
    Tuple,
    TupleGetItem,
    operands,
    tensor_types,
    without_values,
)
from workbench.ir.scopes import Scope
from workbench.op.result_type import result_type
from workbench.transform.purity import Purity
from workbench.transform.walk import unfused_steps


class _FusionNode(Scope):
    """A step that can be fused. Its `parent` is its post-dominator. `leader` is its union-find link."""

    def __init__(
        self, expr: Expr | None, kind: Fusion, users: list["_FusionNode"], outside: "_FusionNode | None"
    ) -> None:
        dominator = users[0] if users else outside
        for user in users[1:]:
            dominator = user.common_ancestor(dominator or user)
        super().__init__(dominator)
        self.expr, self.kind, self.users = expr, kind, users
        self.leader, self.size, self.group_kind = self, 1, kind

    def group(self) -> "_FusionNode":
        node = self
        while node.leader is not node:
            node.leader, node = node.leader.leader, node.leader
        return node


def is_inline(constant: Constant) -> bool:
    """Whether a constant stays inside a fused function, rather than becoming a parameter."""
    return constant.data.ndim == 0


def fusion_groups(function: Function, purity: Purity, max_size: int) -> dict[Expr, list[Expr]]:
    """Each group's members in the order of evaluation, by the last of them."""
    nodes = _dataflow_graph(function, purity)
    # Heavy operators claim the elementwise ones after them before any reshaping can.
    for node in nodes:
        if node.group_kind is not Fusion.INJECTIVE:
            _try_to_join(node, max_size)
    for node in nodes:
        if node.group_kind <= Fusion.INJECTIVE:
            _try_to_join(node, max_size)
    groups: dict[_FusionNode, list[Expr]] = {}
    for node in nodes:
        groups.setdefault(node.group(), []).append(node.expr)  # type: ignore[arg-type]
    return {members[-1]: members for members in groups.values() if any(isinstance(each, Call) for each in members)}


def _try_to_join(node: _FusionNode, max_size: int) -> None:
    sink, kind = node.parent, node.group_kind
    if sink is None or sink.expr is None or node.leader is not node or kind in (Fusion.REDUCE, Fusion.OPAQUE):
        return
    is_heavy = kind is Fusion.OUT_ELEMENTWISE_FUSABLE
    on_the_way = Fusion.BROADCAST if is_heavy else Fusion.INJECTIVE
    at_the_end = Fusion.OUT_ELEMENTWISE_FUSABLE if kind <= Fusion.BROADCAST else on_the_way
    target = sink.group()
    if target.group_kind > at_the_end or sink.kind > min(at_the_end, Fusion.REDUCE):
        return
    between, pending = {node}, [node]
    while pending:
        current = pending.pop()
        for user in current.users:
            if is_heavy and not _is_elementwise_use(current, user):
                return
            if user is not sink and user not in between:
                if user.group().group_kind > on_the_way or len(between) >= max_size:
                    return
                between.add(user)
                pending.append(user)
    joining = {each.group() for each in between} - {target}
    size = target.size + sum(each.size for each in joining)
    if size <= max_size:
        target.size = size
        target.group_kind = kind if is_heavy else target.group_kind
        for each in joining:
            each.leader = target


def _is_elementwise_use(node: _FusionNode, user: _FusionNode) -> bool:
    shapes = [getattr(each.expr and each.expr.known_type, "shape", None) for each in (node, user)]
    return user.kind is Fusion.ELEMENTWISE or (user.kind is Fusion.BROADCAST and shapes[0] == shapes[1])


def _dataflow_graph(function: Function, purity: Purity) -> list[_FusionNode]:
    """The steps that can be fused, in the order of evaluation."""
    schedule = Schedule(function)
    steps = list(unfused_steps(schedule))
    users: dict[Expr, list[Step | None]] = {}
    for _, step in steps:
        for operand in operands(step):
            users.setdefault(operand, []).append(step)
    for block in schedule.blocks:
        users.setdefault(block.result, []).append(None)
    bare = _shape_arithmetic(step for _, step in steps)
    kinds: dict[Step | None, Fusion] = {}
    for _, step in steps:
        if step not in bare and (kind := _kind(step, kinds, users)) is not None:
            kinds[step] = kind
    stuck = _stuck_behind_effects(steps, kinds, purity) if purity.has_state else set()

    outside = _FusionNode(None, Fusion.OPAQUE, [], None)
    nodes: dict[Step | None, _FusionNode] = {}
    for block, step in reversed(steps):
        if step in kinds and isinstance(step, Expr):
            inner = [nodes[user] for user in users[step] if user in nodes and schedule.home[user] is block]  # type: ignore[index]
            escapes = len(inner) < len(users[step]) or step in stuck
            nodes[step] = _FusionNode(step, kinds[step], [] if escapes else inner, outside)
    return list(reversed(nodes.values()))


def _kind(step: Step, kinds: dict[Step | None, Fusion], users: dict[Expr, list[Step | None]]) -> Fusion | None:
    if isinstance(step, Call) and isinstance(step.op, Op):
        return None if step.op.definition.effect else step.op.fusion
    if isinstance(step, TupleGetItem) and kinds.get(step.tuple_value) is Fusion.INJECTIVE:
        return Fusion.INJECTIVE
    if isinstance(step, Tuple) and tensor_types(step.checked_type) and len(users.get(step, ())) == 1:
        callee = getattr(users[step][0], "op", None)  # Such as `concatenate`.
        return Fusion.INJECTIVE if isinstance(callee, Op) and callee.fusion <= Fusion.INJECTIVE else None
    return None


def _shape_arithmetic(steps: Iterable[Step]) -> set[Step]:
    """The calls whose types depend on their arguments' contents, and what computes those: fusing hides them."""
    found: set[Step] = set()
    needed: set[Expr] = set()
    for step in reversed(list(steps)):
        is_needed = (step.let.var if isinstance(step, Binding) else step) in needed
        if is_needed or (isinstance(step, Call) and _needs_contents(step)):
            found.add(step)
            needed.update(filter(_has_contents, operands(step)))
    return found


def _has_contents(expr: Expr) -> bool:
    tensors = (expr.known_type and tensor_types(expr.known_type)) or ()
    return any(tensor.value is not None for tensor in tensors)


def _needs_contents(call: Call) -> bool:
    hidden = [not (isinstance(arg, Constant) and is_inline(arg)) and _has_contents(arg) for arg in call.args]
    if not isinstance(call.op, Op) or not any(hidden):
        return False
    pairs = zip(call.args, hidden, strict=True)
    types = [without_values(arg.checked_type) if is_hidden else arg.checked_type for arg, is_hidden in pairs]
    try:
        return result_type(call.op, call.attrs, types) != call.known_type
    except RelationError:
        return True


def _stuck_behind_effects(
    steps: list[tuple[Block, Step]], kinds: dict[Step | None, Fusion], purity: Purity
) -> set[Expr]:
    """The steps that must be last in their group, or fusing would move a failure past a side effect."""
    stuck: set[Expr] = set()
    effects_before: dict[Expr, int] = {}  # For each step that may fail, or may be fused with one that does.
    effects = 0
    for _, step in steps:
        if isinstance(step, Binding):
            continue
        effects += purity.is_stateful_step(step)
        if step in kinds:
            failing = [operand for operand in operands(step) if operand in effects_before]
            stuck.update(operand for operand in failing if effects_before[operand] != effects)
            if not stuck.issuperset(failing) or (isinstance(step, Call) and may_fail(step)):
                effects_before[step] = effects
    return stuck
