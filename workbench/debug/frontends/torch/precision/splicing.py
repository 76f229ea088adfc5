"""Building an fx graph that takes some nodes from `before` and the others from `after`."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch

from workbench.debug.frontends.torch.precision.matching import NodePair, cone, is_tensor
from workbench.formats.torch.eager import attribute
from workbench.formats.torch.program import FxProgram, own_copy
from workbench.formats.torch.provenance import ORIGIN, origin_of

_KEPT = "full_precision"  # The attribute under which the weights of `before` go.


class FxSplicer:
    """The new graph is called as `like` is, which is one of the two programs. Casts join nodes of unlike dtypes."""

    def __init__(self, before: FxProgram, like: FxProgram, inputs: Sequence[NodePair]) -> None:
        self._before, self._like = before, like
        self._graph = own_copy(like.module).graph
        self._old_nodes = [node for node in self._graph.nodes if node.op not in ("placeholder", "output")]
        self._output, self._held = self._graph.output_node(), dict[str, Any]()
        self._values: dict[Any, Any] = {}  # For a node of either program, the new node that stands for it.
        self._unmatched: dict[Any, Any] = {}
        self._casts: dict[tuple[Any, Any], Any] = {}
        for pair, node in zip(inputs, self._graph.find_nodes(op="placeholder"), strict=True):
            self.define(pair, node)

    def define(self, pair: NodePair, made: Any) -> None:
        """From now on, the readers of either node read `made`."""
        self._values.update(dict.fromkeys(pair, made))

    def copy(self, node: Any) -> Any:
        """Of a node of either program, with any nodes behind it that have not been defined."""
        for each in cone(node, self._values):
            if each not in self._unmatched:
                self._unmatched[each] = self._copy_one(each)
        return self._unmatched[node]

    def read(self, node: Any) -> Any:
        """What stands for a node of either program, in that node's dtype."""
        return self.cast(self._values[node], node) if node in self._values else self._unmatched[node]

    def cast(self, made: Any, like: Any) -> Any:
        if not is_tensor(like) or (dtype := like.meta["val"].dtype) == made.meta["val"].dtype:
            return made
        if (made, dtype) not in self._casts:
            with self._graph.inserting_before(self._output):
                self._casts[made, dtype] = self._graph.call_function(torch.ops.aten.to.dtype, (made, dtype))
        return self._casts[made, dtype]

    def distinct(self, made: Any) -> Any:
        """A clone, if `made` may be its own input, as a cast to the same dtype is. Both would import as one value."""
        if torch.Tag.pointwise in getattr(made.target, "tags", ()):
            return made
        sources = (each.meta["val"] for each in made.all_input_nodes if is_tensor(each))
        if all(str(each.shape) != str(made.meta["val"].shape) for each in sources):
            return made
        with self._graph.inserting_before(self._output):
            clone = self._graph.call_function(torch.ops.aten.clone.default, (made,))
        clone.meta = dict(made.meta)
        return clone

    def finish(self, results: Sequence[Any], keeps_structure: bool) -> FxProgram:
        """With `keeps_structure`, the results replace the old outputs one for one. Otherwise they are a flat tuple."""
        left = iter(results)
        if keeps_structure:
            self._output.args = torch.fx.map_arg(self._output.args, lambda _: next(left))
        else:
            self._graph.set_codegen(torch.fx.graph.CodeGen())
            self._output.args = (tuple(results),)
        for node in reversed(self._old_nodes):
            self._graph.erase_node(node)
        return replace(self._like, module=torch.fx.GraphModule(self._held, self._graph)).annotate()

    def _copy_one(self, node: Any) -> Any:
        sources = {each: self.read(each) for each in node.all_input_nodes}
        with self._graph.inserting_before(self._output):
            made = self._graph.node_copy(node, sources.__getitem__)
        made.meta["custom"] = {ORIGIN: origin_of(node)}
        if node.op == "get_attr":
            made.target = f"{_KEPT}.{node.target}" if node.graph is self._before.module.graph else node.target
            self._held[made.target] = attribute(node.graph.owning_module, node.target)
        return made
