"""Comparing inside: each changed region is judged by itself, element by element."""

import weakref

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import workbench as wb
from tests.debug.programs import floats, model
from workbench.debug.validate.regional import RegionTest, RegionTests
from workbench.interpreter import probes
from workbench.numerics.comparison import difference

SEEDED = settings(max_examples=25, deadline=None, derandomize=True, database=None)
DAMPED = "%x + sigmoid(tanh(sin(cos({}) * 1.5f) + 0.3f)) * 0.0001f"


def names(nodes):
    return [node.op_name for node in nodes]


def test_a_large_element_hides_nothing_beside_it():
    assert difference(np.float32([-1e9, 1, 2]), np.float32([-1e9, 50, -70]), 1e-4, is_pooled=True)
    boxes = np.float32(np.random.default_rng(0).uniform(0.5, 1, (400, 6)) * [600, 600, 600, 600, 1, 1])
    rounded = np.nextafter(boxes, 0)
    assert difference(boxes, rounded, 1e-5, is_pooled=True) is None
    rounded[7, 5] += 1e-3
    assert "element [7, 5]" in difference(boxes, rounded, 1e-5, is_pooled=True)


def test_a_fill_value_near_the_end_of_the_range_is_compared():
    assert difference(np.full(2000, -3e38, "float32"), np.zeros(2000, "float32"), 1e-5, is_pooled=True)


@pytest.mark.parametrize(("factor", "is_bad"), [("1.00005f", True), ("1.00002f", True), ("1.0000001f", False)])
def test_a_dropped_factor_shows_once_it_is_more_than_rounding(factor, is_bad):
    assert wb.compare(floats(f"%x * {factor}"), floats("%x")).bad == is_bad


@pytest.mark.parametrize(
    ("fragile", "robust"),
    [
        ("log(nn.softmax(%x))", "nn.log_softmax(%x)"),
        ("log(1f + exp(%x))", "nn.relu(%x) + log(1f + exp(-abs(%x)))"),
        ("%x / abs(%x)", "sign(%x)"),
    ],
)
def test_a_rewrite_may_mend_an_overflow_but_not_make_one(fragile, robust):
    assert not wb.compare(floats(fragile), floats(robust)).bad
    assert wb.compare(floats(robust), floats(fragile)).kind == "differs"


def test_an_infinity_that_is_written_in_the_program_is_meant():
    assert wb.compare(floats("where(%y > 0f, %x, -inff)"), floats("where(%y > 0f, %x, 0f)")).kind == "differs"


def test_a_damped_fault_is_found_where_it_happens():
    before, after = (floats(DAMPED.format(f"clip(%y, a_min=-1f, a_max={top}f)")) for top in (1, 1.1))
    verdict = wb.compare(before, after)
    assert [(names(each.before), each.kind) for each in verdict.regions] == [(["clip"], "differs")]
    assert names(verdict.culprits) == ["clip"]


def test_every_independent_fault_is_reported_and_a_sound_rewrite_is_cleared():
    body = "sigmoid(tanh(sin(cos(exp({}(tanh(sin(cos(atan({}(%x) {})))) - 0.5f))))))"
    verdict = wb.compare(
        floats(body.format("nn.relu", "nn.relu", "/ 3f")), floats(body.format("abs", "abs", "* 0.33333334f"))
    )
    faulty = [each for each in verdict.regions if each.kind == "differs"]
    assert len(faulty) == 2
    assert names(verdict.culprits).count("nn.relu") == 2


def test_a_cut_that_held_by_chance_is_no_finding():
    before = floats("tanh(minimum(maximum(%x, -50f), 50f))")
    verdict = wb.compare(before, floats("tanh(maximum(minimum(%x, 50f), -50f))"))
    assert not verdict.bad
    assert all(each.kind != "differs" for each in verdict.regions)


def test_a_factor_near_one_that_moves_downstream_is_no_finding():
    body = "nn.relu(negative(transpose(abs(negative(exp(%x){}))))) + nn.relu(transpose(%y){})"
    chain = "transpose(nn.relu(transpose(negative(tanh(%x){})))){}"
    assert not wb.compare(floats(chain.format(" * 1.001f", " * 2f")), floats(chain.format(" * 1f", " * 2.002f"))).bad
    assert wb.compare(floats(body.format("", " * 2f")), floats(body.format("", " * 2.002f"))).bad


def test_in_a_large_replaced_region_the_wrong_constant_is_blamed():
    spelled = """%0 = %x - mean(%x, axis=[1], keepdims=True);
        %0 / sqrt(mean(%0 * %0, axis=[1], keepdims=True) + 0.01f) * 2f - 1f"""
    gain, shift = 'full(2f, shape=[3], dtype="float32")', 'full(-1f, shape=[3], dtype="float32")'
    verdict = wb.compare(floats(spelled), floats(f"nn.layer_norm(%x, {gain}, {shift}, epsilon=1e-5f)"))
    assert "add" in names(verdict.culprits)
    assert "mean" not in names(verdict.culprits)


def test_inputs_are_steered_past_a_threshold_that_none_reaches():
    level = "mean(tanh(%x * 0.01f - 3f) * sign(sin(cumsum(ones_like(%x), axis=1) * 2f)))"
    before, after = (floats(f"%y + nn.relu({level} - 0.9f) * {factor}f", "(1, 8)") for factor in (2, 3))
    assert wb.compare(before, after).kind == "differs"


def test_a_mask_of_zeros_and_ones_stays_one():
    text = "(int64[2, 3] keep) => (float[2, 3] y) {{ {} y = Cast<to = 1>({}) }}"
    before, after = model(text.format("", "keep")), model(text.format("b = Cast<to = 9>(keep)", "b"))
    assert wb.compare(before, after).kind == "differs"
    assert wb.compare(before, after, [np.int64([[1, 1, 0], [1, 0, 0]])]).kind == "tested"


@pytest.mark.parametrize(("size", "shown_by"), [("maximum(%n, 1)", 0), ("minimum(%n, 8 * 12)", 97)])
def test_sizes_include_zero_and_those_that_the_program_computes(size, shown_by):
    body = "let %n = take(shape_of(%x), 0); {}"
    verdict = wb.compare(floats(body.format(size), "(n)"), floats(body.format("%n"), "(n)"))
    assert verdict.kind == "differs"
    assert min(len(verdict.counterexample["x"]), 97) == shown_by


# Each layer with a sound rewrite of it, and a mutant.
LAYERS = [
    ("tanh({0})", "tanh({0} * 1f)", "tanh({0} * 1.01f)"),
    ("({0} / 7f)", "({0} * 0.14285715f)", "({0} * 0.1428f)"),
    ("(({0} + %y) * 0.3f)", "({0} * 0.3f + %y * 0.3f)", "({0} * 0.3f + %y * 0.31f)"),
    ("nn.relu({0})", "maximum({0}, 0f)", "nn.leaky_relu({0}, alpha=0.01f)"),
    ("clip({0}, a_min=-1f, a_max=0.5f)", "minimum(maximum({0}, -1f), 0.5f)", "minimum(maximum({0}, -1f), 0.55f)"),
    ("nn.softmax({0})", "exp(nn.log_softmax({0}))", "nn.softmax({0}, axis=0)"),
    ("nn.matmul({0}, %y)", "nn.dense({0}, transpose(%y))", "nn.dense({0}, %y)"),
    ("sin({0} * 0.3f * 7f)", "sin({0} * 2.1f)", "sin({0} * 2.11f)"),
    ("({0} - mean({0}))", "({0} - sum({0}) / 9f)", "({0} - sum({0}) / 8f)"),
    ("transpose({0})", "transpose(copy({0}))", "copy({0})"),
]
STACKS = st.lists(st.tuples(st.sampled_from(LAYERS), st.integers(0, 1)), min_size=1, max_size=5)


def stacked(layers):
    lines = [f"%{index + 1} = {layer.format(f'%{index}')};" for index, layer in enumerate(layers)]
    return floats(f"%0 = copy(%x); {' '.join(lines)} %{len(layers)}", "(3, 3)")


@SEEDED
@given(STACKS)
def test_a_sound_rewrite_is_never_reported(stack):
    verdict = wb.compare(stacked([layer[0] for layer, _ in stack]), stacked([layer[choice] for layer, choice in stack]))
    assert verdict.kind in ("alpha_equal", "proved", "equivalent", "tested"), verdict


@SEEDED
@given(STACKS, st.data())
def test_a_mutant_that_changes_a_result_is_never_cleared(stack, data):
    place = data.draw(st.integers(0, len(stack) - 1))
    before = stacked([layer[0] for layer, _ in stack])
    after = stacked([layer[2 if index == place else choice] for index, (layer, choice) in enumerate(stack)])
    inputs = list(np.random.default_rng(1).standard_normal((2, 3, 3), "float32"))
    assume(not np.allclose(*(wb.run(each, inputs, "interpreter") for each in (before, after)), rtol=1e-4, atol=1e-6))
    assert wb.compare(before, after).kind == "differs"


def test_inputs_are_steered_into_a_narrow_band():
    inside = "let %m = mean(tanh(%x) + %x * 0.3f); where(logical_and(%m > 3.1f, %m < 3.11f), %x, %y)"
    assert wb.compare(floats(inside), floats("%y")).kind == "differs"


def test_integers_that_move_into_a_narrower_type_wrap():
    narrow = 'cast(cast(%x, dtype="int32") * 1000, dtype="int64")'
    assert wb.compare(floats("%x * 1000i64", dtype="int64"), floats(narrow, dtype="int64")).kind == "differs"


def test_a_node_that_now_computes_in_a_narrower_type_is_blamed_for_its_overflow():
    wide = 'let %w = cast(%x, dtype="float32"); cast(sqrt(mean(%w * %w)), dtype="float16")'
    before, after = floats(wide, dtype="float16"), floats("sqrt(mean(%x * %x))", dtype="float16")
    assert names(wb.compare(before, after, [np.full((2, 3), 300, "float16")] * 2).culprits) == ["multiply"]


def test_a_variance_is_not_cut_from_its_epsilon(monkeypatch):
    monkeypatch.setattr(RegionTests, "refine", lambda *_: pytest.fail("the first cut points did not hold"))
    module = wb.parse(
        """def @main(%x: Tensor[(1, 4, 8), float32], %gamma: Tensor[(4), float32], %beta: Tensor[(4), float32],
                  %mean: Tensor[(4), float32], %var: Tensor[(4), float32]) {
          nn.relu(nn.batch_norm(%x, %gamma, %beta, %mean, %var, epsilon=2e-5f).0)
        }"""
    )
    verdict = wb.compare(module, wb.transform.SimplifyInference()(module))
    assert [region.kind for region in verdict.regions] == ["equivalent"]


def deep_chain(first, depth=40):
    body = "".join(f"let %v{n + 1} = sin(%v{n});" for n in range(depth))
    return wb.parse(f"def @main(%x: Tensor[(256, 512), float32]) {{ let %v0 = {first}; {body} %v{depth} }}")


def test_what_follows_the_last_change_runs_only_once_for_each_size(monkeypatch):
    sines, apply_op = [], probes.apply_op
    monkeypatch.setattr(probes, "apply_op", lambda call, args: sines.append(call.op_name) or apply_op(call, args))
    verdict = wb.compare(deep_chain("tanh(%x) / 3f"), deep_chain("tanh(%x) * 0.33333334f"))
    assert (verdict.kind, verdict.trials > 16) == ("equivalent", True)
    assert sines.count("sin") == 5 * 40  # To find the cut points, and on each side for one input and one of NaN.


def test_a_trial_keeps_only_the_values_that_a_region_still_needs(monkeypatch):
    def chain(step):
        body = "".join(f"let %v{n + 1} = sin({step.format(f'%v{n}')});" for n in range(20))
        return wb.parse(f"def @main(%v0: Tensor[(4), float32]) {{ {body} %v20 }}")

    inputs, alive, judge = [], [], RegionTest.judge

    def counting(test, sample, values, budget):
        if sample.is_given:
            inputs.extend(map(weakref.ref, test.inputs(values)))
            alive.append(sum(each() is not None for each in inputs))
        return judge(test, sample, values, budget)

    monkeypatch.setattr(RegionTest, "judge", counting)
    assert wb.compare(chain("{} / 1.1f"), chain("{} * 0.9090909f"), [np.arange(1, 5, dtype="f")]).kind == "equivalent"
    assert (len(alive), max(alive)) == (20, 2)  # The user's own input, and that of the region in hand.
