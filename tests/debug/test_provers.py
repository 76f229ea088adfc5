import numpy as np
import pytest

import workbench as wb
from tests.debug.mutants import attack, decide, disproof
from tests.debug.programs import LIST, floats, ints
from tests.debug.rewrites import EXACT, REWRITES, rewrite_pair
from workbench import transform
from workbench.analysis import infer_types
from workbench.debug.prove import composition, provers, smt
from workbench.debug.prove.theories import Proof


def proof_of(*modules):
    return decide(*map(infer_types, modules))


def pair(params, *bodies, prefix=""):
    return [wb.parse(f"{prefix} def @main({params}) {{ {body} }}") for body in bodies]


@pytest.mark.parametrize("name", REWRITES)
def test_a_sound_rewrite_is_proved_in_its_own_theory(name):
    modules = rewrite_pair(name, np.random.default_rng(0))
    proof = decide(*modules)
    assert proof.outcome == ("proved" if name in EXACT else "equivalent"), proof.reason
    assert disproof(*modules, proof, trials=3) is None


def test_no_mutant_is_wrongly_proved():
    outcomes, wrong = attack(500, seed=0)
    assert not wrong, wrong[0]
    assert min(outcomes["proved"], outcomes["equivalent"]) > 5


@pytest.mark.parametrize(
    ("outcome", "before", "after"),
    [("proved", "%x + 0f", "%x"), ("equivalent", "%x * 3.001f", "%x * 3f"), ("equivalent", "%x", "%x + 0f * sqrt(%y)")],
)
def test_the_mutants_oracle_sees_through_a_false_proof(outcome, before, after):
    assert disproof(*(infer_types(floats(each)) for each in (before, after)), Proof(outcome, "")) is not None


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("%x + 0f", "%x"),
        ("maximum(%x, %y)", "maximum(%y, %x)"),
        ("(%x + %y) + 1f", "%x + (%y + 1f)"),
        ("%x * 0f", "zeros_like(%x)"),
        ("where(%x < %y, %x, %y)", "where(%x >= %y, %y, %x)"),
    ],
)
def test_what_changes_a_bit_is_only_equivalent(before, after):
    assert proof_of(floats(before), floats(after)).outcome == "equivalent"


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("%x + 1e-12f", "%x"),
        ("%x * 1.00001f", "%x"),
        ("(%x + 1e8f) - 1e8f", "%x + 5f"),
        ("where(%x > 1.0000001f, %x, %y)", "where(%x > 1f, %x, %y)"),
        ("%x", "%x * %y / %y"),
        ("%x", "%x + 0f * log(%y)"),
        ("%x", "(%x + 1f / 0f) - 1f / 0f"),
        ("where(%x >= 0f, sqrt(%x), 0f)", 'cast(%x >= 0f, dtype="float32") * sqrt(%x)'),
        ("where(sqrt(%x) < 0f, %y, %x)", "where(%x < 0f, %y, %x)"),
        ("where(log(%x) > 9f, %x, %x + %y)", "where(%x < 0f, %y, where(log(%x) > 9f, %x, %x + %y))"),
        ("where(%y == 0f, 0f, %x / %y)", "where(%y == 0f, 1f, %x / %y)"),
        ('cast(cast(%x, dtype="float16"), dtype="float32")', "%x"),
        ("nn.relu(%x) * -2f", "nn.relu(%x * -2f)"),
    ],
)
def test_a_near_miss_is_not_proved(before, after):
    assert not proof_of(floats(before), floats(after)).holds


ROWS = "%x: Tensor[(n), float32], %y: Tensor[(m), float32]"
UNKNOWN = "%x: Tensor[(?), float32], %y: Tensor[(?), float32]"
COUNT = "def @f(%l: List[int32]) -> int32 {{ match (%l) {{ Cons(%h, %t) => {}, Nil => 0 }} }}"


@pytest.mark.parametrize(
    "modules",
    [
        pair(UNKNOWN, "shape_of(%x)", "shape_of(%y)"),
        pair(ROWS, "%x", "%x + zeros_like(%y)"),
        pair(ROWS, "%x", "strided_slice(%x, begin=[0], end=[1000])"),
        pair(ROWS, "%x", "reshape(reshape(%x, newshape=[-1, 2]), newshape=[-1])"),
        pair(ROWS, "%x", '%x + 0f * take(%y, 3, axis=0, mode="fast")'),
        pair(ROWS, "shape_of(%x)", "shape_of(%x) * 1073741824 / 1073741824"),
        [ints("%x"), ints("%x + 0 * (%x / %y)")],
        [ints("if (%y == 0) { 0 } else { %x / %y }"), ints("where(%y == 0, 0, %x / %y)")],
        [ints("%x * 2 / 2"), ints("%x")],
        [ints("fn (%z: int32) { %z + %x }"), ints("fn (%z: int32) { %z + %y }")],
        [
            ints("(fn (%a: int32) { fn (%b: int32) { %a } })(%x)(%y)"),
            ints("(fn (%a: int32) { fn (%b: int32) { %b } })(%x)(%y)"),
        ],
        [
            ints("%x", "def @f(%n: int32) -> int32 { @f(%n) }"),
            ints("%x + 0 * @f(%x)", "def @f(%n: int32) -> int32 { @f(%n) }"),
        ],
        [
            pair("%l: List[int32]", "@f(%l)", prefix=LIST + COUNT.format(each))[0]
            for each in ("%h + @f(%t)", "%h - @f(%t)")
        ],
    ],
)
def test_sizes_failures_and_functions_are_not_taken_for_granted(modules):
    assert not proof_of(*modules).holds


def test_a_recursive_function_is_proved_by_its_body():
    modules = [
        pair("%l: List[int32]", "@f(%l)", prefix=LIST + COUNT.format(each))[0]
        for each in ("%h + @f(%t)", "@f(%t) + %h")
    ]
    assert proof_of(*modules).outcome == "proved"


def test_a_reshape_that_a_size_of_zero_would_change_is_only_equivalent():
    shape = 'reverse(shape_of(%x, dtype="int64"), axis=0)'
    modules = pair(
        "%x: Tensor[(n, m), float32]", "%x", f'dyn.reshape(dyn.reshape(%x, {shape}), shape_of(%x, dtype="int64"))'
    )
    proof = proof_of(*modules)
    assert (proof.outcome, proof.reason.partition(", if ")[2]) == ("equivalent", "no size is zero")


def test_the_reason_counts_regions_and_names_the_theory_and_its_assumptions():
    verdict = wb.compare(floats("tanh(%x * %y / %y) + %y"), floats("%y + tanh(%x)"))
    assert verdict.kind == "equivalent"
    assert verdict.reason.startswith("2 of 2 regions proved: equal as polynomials over the reals")
    assert "if no divisor is zero" in verdict.reason


def test_what_stays_tested_leads_to_the_region_that_was_not_proved():
    verdict = wb.compare(floats("tanh(sin(%x)) + %y"), floats("%y + tanh(-sin(-%x))"))
    assert [region.kind for region in verdict.regions] == ["tested", "proved"]
    assert verdict.kind == "tested"
    assert "1 of 2 regions proved; not the one at sin(%x)" in verdict.reason


def test_a_region_grows_to_take_in_a_fact_from_upstream():
    verdict = wb.compare(floats("abs(exp(%x)) * %y"), floats("exp(%x) * %y"))
    assert verdict.kind == "equivalent"


def test_the_solvers_values_are_worked_back_to_the_programs_inputs():
    band = "let %u = cumsum(%x, axis=1); where(abs(%u * 7f - 93.1f) < 0.01f, %y + {}f, %y) + %u"
    verdict = wb.compare(floats(band.format(1)), floats(band.format(2)))
    assert verdict.kind == "differs"
    assert np.abs(np.cumsum(verdict.counterexample["x"], axis=1) - 13.3).min() < 0.002


def test_a_refuted_region_that_no_input_reaches_stays_tested():
    verdict = wb.compare(floats("where(sin(%x) > 5f, 0f, %y)"), floats("where(sin(%x) > 6f, 0f, %y)"))
    assert verdict.kind == "tested"
    assert "no input of the whole program was found" in verdict.reason


def test_regions_of_one_form_are_proved_once(monkeypatch):
    asked = []
    monkeypatch.setattr(composition, "prove", lambda region: asked.append(region) or provers.prove(region))
    layers = [f"tanh(tanh(tanh(%x {each}) {each}) {each})" for each in ("/ 3f", "* 0.33333334f")]
    verdict = wb.compare(*map(floats, layers))
    assert (verdict.kind, len(verdict.regions), len(asked)) == ("equivalent", 3, 1)


def test_the_solver_stops_at_its_resource_limit(monkeypatch):
    monkeypatch.setattr(smt, "RESOURCE_LIMIT", 100)
    proof = provers.exactly(*(infer_types(ints(each)) for each in ("%x - %x / 77 * 77", "mod(%x, 77)")))
    assert proof[:2] == ("unknown", "the solver reached its limit")


def test_a_prover_that_raises_hides_no_fault(monkeypatch):
    monkeypatch.setattr("workbench.debug.prove.theories.ProgramReader", None)
    assert wb.compare(floats("%x + %y"), floats("%x - %y")).kind == "differs"


VECTORS = "%x: Tensor[(2, 4, 3), float32], %g: Tensor[(4), float32], %n: Tensor[(3), int32]"
WEIGHT = "reshape(arange(1f, 7f, 1f), newshape=[2, 3])"
RULE_CASES = [
    "nn.batch_norm(%x, %g, %g, %g, %g).0",
    "nn.layer_norm(%x, %g, %g, axis=1)",
    "nn.instance_norm(%x, %g, %g)",
    "nn.group_norm(%x, %g, %g, num_groups=2)",
    "nn.dropout(%x).0",
    "reshape(reshape(%x, newshape=[-1]), newshape=[2, 4, 3])",
    "reshape(expand_dims(%x, axis=0), newshape=[-1])",
    "transpose(transpose(%x))",
    'cast(cast(%x, dtype="float64"), dtype="float32")',
    "cast_like(%n, %x) * ones_like(%x) + %x * full(3f, shape=[3])",
    "(%x * 1f + 0f) * 2f * 3f",
    "(%n * 0, %n + 1 + 2 + 3, %x + %x)",
    "nn.relu(nn.relu(negative(negative(%x))))",
    "clip(clip(%x, a_min=0, a_max=6), a_min=1, a_max=9)",
    "2f / sqrt(%x)",
    f"nn.relu(nn.dense(nn.relu(%x * 3f + 1f), {WEIGHT}) + 1f + 2f) * 0.7f",
]


def test_each_of_our_rules_fires_and_is_proved_each_time():
    passes = [transform.SimplifyInference(), transform.SimplifyExpr(), transform.FoldScaleAxis()]
    fired = set()
    for body in RULE_CASES:
        module = transform.FoldConstant()(*pair(VECTORS, body)) if WEIGHT in body else infer_types(*pair(VECTORS, body))
        for step in passes:
            before = module
            for rewrite in step.record(module):
                assert decide(before, before := infer_types(rewrite.after)).holds, (rewrite.rule, body)
                fired.add(rewrite.rule.name)
    assert fired == {rule.name for step in passes for rule in step.rules}
