"""Layers that a large graph folds into: by the scopes that its exporter recorded, and otherwise by its structure."""

from itertools import accumulate, groupby
from weakref import WeakKeyDictionary

from workbench.draw.graph.graph import Graph
from workbench.draw.graph.parts import Item, NodeGroup, Part, items_of

_MOST_CHILDREN = 48  # A group with more is cut into blocks.
_MOST_BLOCKS = 24  # More than these are gathered, `_GATHERED` at a time.
_GATHERED = 16
_CHAIN_LINK = 5  # Between two bottlenecks this close there is a chain, not a block.
_CHAIN_BLOCK = 24
_FAR = 150  # A value used this much later, such as an attention mask, does not hold a block together.
_DEEPEST_SCOPE = 16


class Layers:
    """A copy of a graph's tree of groups, with layers in between. The items are the graph's own."""

    def __init__(self, graph: Graph, by_scope: bool) -> None:
        self._count = 0
        self.root = _copy(graph.root)
        self.parent: dict[Part, NodeGroup] = {}
        self.groups: dict[str, NodeGroup] = {}
        stack = [self.root]
        while stack:
            group = stack.pop()
            self.groups[group.id] = group
            if group.kind != "layer":
                group.children = [child if isinstance(child, Item) else _copy(child) for child in group.children]
                if by_scope and group.kind in ("module", "function", "branch"):
                    group.children = self._by_scope([(_scope_of(child), child) for child in group.children], 0)
            if len(group.children) > _MOST_CHILDREN:
                group.children = self._by_structure(group)
            self.parent.update(dict.fromkeys(group.children, group))
            stack += (child for child in group.children if isinstance(child, NodeGroup))

    def _layer(self, title: str, children: list[Part]) -> NodeGroup:
        self._count += 1
        return NodeGroup(f"l{self._count}", "layer", title, None, None, children)

    def _by_scope(self, parts: list[tuple[tuple[str, ...], Part]], depth: int) -> list[Part]:
        inside: dict[str, list[tuple[tuple[str, ...], Part]]] = {}
        for scope, part in parts:
            if len(scope) > depth:
                inside.setdefault(scope[depth], []).append((scope, part))
        arranged: list[Part] = []
        for scope, part in parts:
            members = inside[scope[depth]] if len(scope) > depth else ()
            if len(members) < 2:
                arranged.append(part)
            elif part is members[-1][1]:
                children = self._by_scope(list(members), depth + 1)
                if len(children) == 1 and isinstance(children[0], NodeGroup):
                    children[0].title = f"{scope[depth]}/{children[0].title}"
                    arranged.append(children[0])
                else:
                    arranged.append(self._layer(scope[depth], children))
        return arranged

    def _by_structure(self, group: NodeGroup) -> list[Part]:
        def has_role(part: Part, *roles: str) -> bool:
            return part.role in roles if isinstance(part, Item) else part.kind == "library" and "input" in roles

        inputs = [part for part in group.children if has_role(part, "input")]
        results = [part for part in group.children if has_role(part, "result", "closure")]
        body = [part for part in group.children if not has_role(part, "input", "result", "closure")]
        if len(inputs) > _MOST_CHILDREN and body:
            inputs = [self._layer("inputs", inputs)]
        elif not body:
            inputs, body = [], inputs
        if len(body) <= _MOST_CHILDREN:
            return [*inputs, *body, *results]
        runs = _blocks(body)
        if len(runs) == 1:
            runs = [body[start : start + _CHAIN_BLOCK] for start in range(0, len(body), _CHAIN_BLOCK)]
        word = "part" if group.title.startswith(("block", "part")) else "block"
        blocks = [run[0] if len(run) == 1 else self._layer(f"{word} {at}", run) for at, run in enumerate(runs, 1)]
        span = 1
        while len(blocks) > _MOST_BLOCKS:
            blocks = [
                self._layer(
                    f"{word}s {start * span + 1}–{min((start + _GATHERED) * span, len(runs))}",
                    blocks[start : start + _GATHERED],
                )
                for start in range(0, len(blocks), _GATHERED)
            ]
            span *= _GATHERED
        return [*inputs, *blocks, *results]


_known: WeakKeyDictionary[Graph, dict[bool, Layers]] = WeakKeyDictionary()


def layers_of(graph: Graph, by_scope: bool) -> Layers:
    """Found once for each graph, which the stepper draws many times."""
    known = _known.setdefault(graph, {})
    if by_scope not in known:
        known[by_scope] = Layers(graph, by_scope)
    return known[by_scope]


def _copy(group: NodeGroup) -> NodeGroup:
    return NodeGroup(group.id, group.kind, group.title, None, group.node, group.children)


def _scope_of(part: Part) -> tuple[str, ...]:
    is_computed = part.role == "step" if isinstance(part, Item) else part.kind in ("fused", "origin")
    return part.node.scope[:_DEEPEST_SCOPE] if is_computed and part.node else ()


def _blocks(parts: list[Part]) -> list[list[Part]]:
    """Cut where only one value crosses. The chains between such blocks become blocks too."""
    segments: list[list[Part]] = [[]]
    for part, crossing in zip(parts, _crossings(parts), strict=True):
        segments[-1].append(part)
        if crossing <= 1 and part is not parts[-1]:
            segments.append([])
    blocks: list[list[Part]] = []
    for is_chain, run in groupby(segments, key=lambda segment: len(segment) <= _CHAIN_LINK):
        if not is_chain:
            blocks += run
            continue
        links = list(run)
        if blocks and sum(map(len, links)) <= _CHAIN_LINK:
            blocks[-1] += (part for link in links for part in link)
            continue
        blocks.append([])
        for link in links:
            if len(blocks[-1]) >= _CHAIN_BLOCK:
                blocks.append([])
            blocks[-1] += link
    return blocks


def _crossings(parts: list[Part]) -> list[int]:
    """For the cut after each part, how many values are made before it and used after it."""
    position = {item: at for at, part in enumerate(parts) for item in items_of(part)}
    last_use = list(range(len(parts)))
    for item, at in position.items():
        for each in item.inputs:
            if each.source in position:
                source = position[each.source]
                last_use[source] = max(last_use[source], at)
    far = min(_FAR, max(len(parts) // 2, _MOST_CHILDREN))
    changes = [0] * len(parts)
    for first, last in enumerate(last_use):
        if last - first <= far:
            changes[first] += 1
            changes[last] -= 1
    return list(accumulate(changes))
