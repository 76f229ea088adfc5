"""Seeded random ONNX models, made of the motifs that optimisers and runtimes look for, and of near misses."""

from contextlib import suppress
from itertools import count
from random import Random

import onnx

from workbench.debug.frontends.onnx.programs import arithmetic, layers, movement
from workbench.debug.frontends.onnx.programs.builder import GraphBuilder, Misfit

MOTIFS = [*arithmetic.MOTIFS, *layers.MOTIFS, *movement.MOTIFS]


def random_model(seed: int) -> onnx.ModelProto:
    """One to three motifs, which may feed each other. ONNX's checker accepts it."""
    random = Random(seed)
    motifs = random.choices(MOTIFS, k=random.choice([1, 1, 2, 2, 3]))
    for attempt in count(1):
        graph = GraphBuilder(random)
        with suppress(Misfit):
            for motif in motifs:
                motif(graph)
            return graph.model(f"seed_{seed}")
        if attempt % 20 == 0:
            motifs = [random.choice(MOTIFS)]
    raise AssertionError
