from functools import cache

import numpy as np
import pytest

import workbench as wb
from workbench.analysis import alpha_equal, assert_alpha_equal, infer_types, structural_hash
from workbench.interpreter.values import fold_value
from workbench.ir import Schedule, post_order, rewrite
from workbench.testing import FEATURES, random_inputs, random_program

program = cache(random_program)


def terms(module):
    return [term for function in module.functions.values() for term in post_order(function)]


def flattened(value):
    """The constructors' names and the tensors of a value, in order."""

    def joined(whole, parts):
        name = whole.constructor.name_hint if isinstance(whole, wb.ConstructorValue) else "tuple"
        return [np.array(name), *(item for part in parts for item in part)]

    return fold_value(value, lambda tensor: [tensor], joined)


def assert_same(actual, expected):
    for got, wanted in zip(flattened(actual), flattened(expected), strict=True):
        if wanted.dtype.kind == "f":
            assert np.isfinite(wanted).all()
            np.testing.assert_allclose(got, wanted, rtol=1e-4, atol=1e-4, strict=True)
        else:
            np.testing.assert_array_equal(got, wanted, strict=True)


@pytest.mark.parametrize("seed", range(40))
def test_print_then_parse_is_alpha_equal(seed):
    for module in (program(seed), infer_types(program(seed))):
        assert_alpha_equal(wb.parse(module.astext()), module)


@pytest.mark.parametrize("seed", range(40))
def test_renaming_binders_keeps_equality_and_hash(seed):
    def rename(old, new):
        return new.replace(name_hint="same") if isinstance(new, wb.Var) else new

    module = program(seed)
    renamed = module.with_functions({name: rewrite(each, rename) for name, each in module.functions.items()})
    assert_alpha_equal(renamed, module)
    assert_alpha_equal(wb.parse(renamed.astext()), module)
    assert structural_hash(renamed) == structural_hash(module) != structural_hash(program(seed + 1))


@pytest.mark.parametrize("seed", range(12))
def test_vm_agrees_with_the_interpreter(seed):
    module = program(seed)
    inputs = random_inputs(module, seed)
    machine = wb.vm.VirtualMachine(wb.vm.compile(module, passes=[] if seed % 2 else None))
    assert_same(machine.invoke("main", *inputs), wb.run(module, inputs, executor="interpreter"))


def test_a_seed_decides_the_program_and_its_inputs():
    assert alpha_equal(random_program(3), random_program(3))
    assert_same(tuple(random_inputs(program(3), 1)), tuple(random_inputs(program(3), 1)))


def test_programs_cover_the_language():
    modules = [infer_types(program(seed)) for seed in range(40)]
    found = [term for module in modules for term in post_order(module["main"])]
    kinds = "Let If Match RefCreate RefRead RefWrite TupleGetItem GlobalVar PatternTuple PatternConstructor"
    assert {type(term).__name__ for term in found} >= set(kinds.split())
    assert any(isinstance(term, wb.Function) and term.type_params for term in found)
    tensors = [term.known_type for term in found if isinstance(getattr(term, "known_type", None), wb.TensorType)]
    assert len({each.dtype for each in tensors}) == 7
    assert not all(each.is_static for each in tensors)
    schedules = [Schedule(module["main"]) for module in modules]
    assert any(var in each.captures(f) for each in schedules for f, var in each.recursive_var.items())
    shared = (set(post_order(t.true_branch)) & set(post_order(t.false_branch)) for t in found if isinstance(t, wb.If))
    assert any(isinstance(term, wb.Call) for both in shared for term in both)


@pytest.mark.parametrize("left_out", FEATURES)
def test_any_feature_can_be_left_out(left_out):
    signs = {
        "branches": lambda term: type(term) is wb.If and not term.span and "%state" not in repr(term.true_branch),
        "closures": lambda term: isinstance(term, wb.Function) and term not in module.functions.values(),
        "recursion": lambda term: isinstance(term, wb.Var) and term.name_hint == "state",
        "polymorphism": lambda term: isinstance(term, wb.Call) and term.type_args,
        "data_types": lambda term: isinstance(term, wb.Constructor),
        "references": lambda term: isinstance(term, wb.RefCreate),
        "dynamic_shapes": lambda term: isinstance(term, wb.Var) and "?" in str(term.checked_type),
    }
    for seed in range(8):
        module = infer_types(random_program(seed, features=set(FEATURES) - {left_out}))
        assert not any(map(signs[left_out], terms(module)))
        assert isinstance(wb.run(module, random_inputs(module), executor="interpreter"), tuple)


def test_with_no_features_a_program_is_plain_dataflow():
    for seed in range(30):
        module = random_program(seed, features=())
        assert [type(term) for term in terms(module) if isinstance(term, wb.If | wb.Match | wb.Function)] == [
            wb.Function
        ]


def test_inputs_agree_on_named_sizes():
    module = wb.parse("def @main(%a: Tensor[(n, ?), bool], %b: (Tensor[(2*n), uint8],)) { () }")
    a, (b,) = random_inputs(module, 5)
    assert (a.dtype, b.dtype, len(b)) == (bool, np.uint8, 2 * len(a))
    with pytest.raises(wb.WorkbenchError, match="no value of type"):
        random_inputs(wb.parse("def @main(%r: ref(int32)) { ref_read(%r) }"))
