import itertools
import random

import numpy as np
import pytest

import workbench as wb
from tests.backends.devices import Boxed
from workbench.analysis import alpha_equal, op_counts
from workbench.backends import VM, Hybrid, Interpreter, Restricted, on_backend
from workbench.backends.phases import plan_phases
from workbench.interpreter.values import fold_value

VECTOR = "Tensor[(2), float32]"


def main(body):
    return wb.parse(f"def @main(%a: {VECTOR}, %b: {VECTOR}) {{ {body} }}")


def labels(body, ops=("add",), **options):
    return [region.label for region in Hybrid([Boxed(ops), Interpreter()], **options).partition(main(body)).regions]


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("(%a + %b) * (%b + %b)", ["boxed", "interpreter"]),
        ("%0 = %a + %b; %0 + exp(%0)", ["boxed", "interpreter", "boxed"]),
        ("let %s = %a + %b; let %t = (%s, %a); concatenate((%t.0 + %b, %s))", ["boxed"]),
        ("(exp(%a + %a), exp(%b) + %b)", ["interpreter", "boxed", "interpreter"]),
        ("let %r = ref(%a + %a); ref_write(%r, %b + %b); ref_read(%r) + %a", ["boxed", "boxed"]),
        ("%0 = %a + %a; if (True) { %0 + %b } else { %0 }", ["boxed", "boxed"]),
    ],
    ids=["siblings", "cycle", "through_lets_and_tuples", "tie_favours_the_first", "effects", "branch"],
)
def test_regions(body, expected):
    assert labels(body, ("add", "concatenate")) == expected


def test_a_step_waits_for_an_operand_that_is_an_empty_tuple():
    body = "let %f = fn (%u: ()) { %b }; let %g = fn (%v) { () }; let %c = %f(%g(%a + %a)); %c + %c"
    compiled = Hybrid([Boxed()]).compile(main(body))
    assert len(compiled.regions) == 2
    assert compiled([0, 0], [1, 2]).tolist() == [2, 4]


def fewest_runs(kinds, needs):
    """By trying every sequence of labels."""
    for length in itertools.count():
        for sequence in itertools.product("ab", repeat=length):
            done = set()
            for label in (None, *sequence):
                for node, kind in kinds.items():
                    if kind in (label, None) and done >= set(needs[node]):
                        done.add(node)
            if len(done) == len(kinds):
                return length


def test_two_backends_get_the_fewest_regions_when_all_work_is_theirs():
    rng = random.Random(0)
    for _ in range(200):
        kinds = {node: rng.choice("ab") for node in range(9)}
        needs = {node: rng.sample(range(node), min(node, rng.randint(0, 2))) for node in kinds}
        assert len(plan_phases(kinds, needs)) == fewest_runs(kinds, needs)


def plain(value):
    return fold_value(
        value, lambda array: array, lambda old, parts: {"head": str(getattr(old, "tag", "")), "parts": parts}
    )


@pytest.mark.parametrize("seed", range(60))
def test_a_random_program_split_at_random(seed):
    module = wb.testing.random_program(seed)
    inputs = wb.testing.random_inputs(module, seed)
    args = list(inputs.values()) if isinstance(inputs, dict) else inputs
    rng, ops = random.Random(seed), sorted(op_counts(module))
    hybrid = Hybrid([Boxed(rng.sample(ops, len(ops) // 2)), Boxed(rng.sample(ops, len(ops) // 2)), Interpreter()])
    compiled = hybrid.compile(module)
    np.testing.assert_equal(plain(compiled(*args)), plain(wb.run(module, args, executor="interpreter")))
    assert alpha_equal(wb.parse(compiled.module.astext()), compiled.module)
    assert {step.verdict.kind for step in wb.trace(module, hybrid.passes()).steps} <= {"proved", "alpha_equal"}


def test_pins_and_policies_say_why():
    def reasons(**options):
        layout = Hybrid([Boxed(), Interpreter()], **options).partition(main("exp(%a + %b)"))
        return [(region.label, region.reason) for region in layout.regions]

    assert reasons() == [("boxed", "supported by the first backend"), ("interpreter", "not supported by boxed")]
    assert reasons(pins={"add": "interpreter"}) == [("interpreter", "pinned by add; not supported by boxed")]
    assert reasons(policy=lambda call, candidates: candidates[-1]) == [("interpreter", "chosen by the policy")]


def test_one_call_can_be_pinned_in_the_program():
    x = wb.var("x", shape=(2,))
    layout = Hybrid([Boxed(), Interpreter()]).partition(on_backend(x + x, "interpreter") + x)
    assert (layout.regions[0].label, layout.regions[0].reason) == ("interpreter", "pinned")


def test_a_partitioned_program_keeps_its_placement_through_text():
    split = Hybrid([Boxed(), Interpreter()]).partition(main("exp(%a + %b)")).module
    again = Hybrid([Interpreter(), Boxed()]).partition(wb.parse(split.astext()))
    assert [region.label for region in again.regions] == ["boxed", "interpreter"]


def test_a_fused_function_is_opened_only_if_its_calls_part():
    fused = "fn (%p, Primitive=1) { exp(%p + %p) }(%a) + %b"
    assert labels(fused, ("add", "exp")) == ["boxed"]
    assert labels(fused) == ["boxed", "interpreter", "boxed"]


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: Hybrid([]), "empty"),
        (lambda: Hybrid(["abacus"]), "no backend named abacus"),
        (lambda: Restricted(VM(), {"rellu"}), "no operator rellu"),
        (lambda: Hybrid([Boxed()]).partition(main("exp(%a)")), "no backend supports exp"),
        (lambda: labels("exp(%a)", pins={"exp": "boxed"}), "pinned to boxed, which does not support"),
        (lambda: labels("exp(%a)", pins={"epx": "boxed"}), "cannot pin epx"),
        (lambda: labels("exp(%a)", policy=lambda call, candidates: "boxed"), "policy chose boxed"),
    ],
)
def test_mistakes_are_named(attempt, message):
    with pytest.raises(wb.WorkbenchError, match=message):
        attempt()
