"""The seam for provers: each is given one region, and the first that settles it has the word."""

from collections.abc import Callable

from workbench.analysis.effects import may_fail
from workbench.analysis.narrowing import Narrowing
from workbench.debug.diff.regions import Partition, Region
from workbench.debug.diff.top_level import is_operator_call
from workbench.debug.prove.structure import is_proved
from workbench.debug.prove.theories import Proof, exactly, over_the_reals
from workbench.interpreter.probes import is_random
from workbench.ir import Call, IRModule, UnknownOp

STRUCTURE = "equal once lets, sharing, dead code and fusion are normalised away"


Prover = Callable[[Region], Proof]


def by_normal_form(region: Region) -> Proof:
    if not region.is_whole and is_proved(*(each.module for each in region.excerpts)):
        return Proof("proved", STRUCTURE)
    return Proof("unknown", "the two sides have different normal forms")


def _in_theory(decide: Callable[[IRModule, IRModule], Proof]) -> Prover:
    def prover(region: Region) -> Proof:
        if region.is_whole:
            return Proof("unknown", "a program with references, or a recursive `main`, cannot be cut into regions")
        try:
            return decide(*(each.module for each in region.excerpts))
        except Exception as error:  # The tests must still have their say.
            return Proof("unknown", f"the prover raised {error!r}")

    return prover


PROVERS: list[Prover] = [by_normal_form, _in_theory(exactly), _in_theory(over_the_reals)]


def prove(region: Region) -> Proof:
    """What the last prover says stands if none settles it."""
    for prover in PROVERS:
        if (proof := prover(region)).outcome != "unknown":
            break
    return proof


def is_exhaustive(partition: Partition) -> bool:
    """Whether nothing outside the regions can set `after` apart: a dead node, an annotation or a random draw."""
    pair, cuts, flow = partition.pair, partition.cuts, partition.pair.after.flow
    if cuts is None:
        return True
    if any(isinstance(each, UnknownOp) and each.definition.effect for each in pair.before.flow.exprs):
        return False  # It may write into its arguments, as `vm.invoke_tvm_op` does, which no dataflow edge shows.
    covered = {node for region in partition.regions for node in region.cones[1].nodes}
    for node in pair.after.nodes:
        ports = pair.after.leaves(node)
        is_unchanged = bool(ports) and all(
            cuts.numbers[port] in pair.numbering.port_of and port not in cuts.claims for port in ports
        )
        is_harmless = isinstance(node, Call) and is_operator_call(node) and not may_fail(node) and not is_random(node)
        if not (node in covered or is_unchanged or is_harmless):
            return False
    return not Narrowing(flow.module).has_checks
