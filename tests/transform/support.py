"""Running programs before and after a pass."""

import numpy as np

import workbench as wb
from workbench import transform
from workbench.debug.prove.theories import exactly, over_the_reals
from workbench.ir import post_order

EVERY_PASS = {
    "DeadCodeElimination": transform.DeadCodeElimination(),
    "DeadCodeElimination(inline_once)": transform.DeadCodeElimination(inline_once=True),
    "DeadCodeElimination(unread_cells)": transform.DeadCodeElimination(unread_cells=True),
    "FoldConstant": transform.FoldConstant(),
    "SimplifyInference": transform.SimplifyInference(),
    "EliminateCommonSubexpr": transform.EliminateCommonSubexpr(),
    "FuseOps": transform.FuseOps(),
    "SimplifyExpr": transform.SimplifyExpr(),
    "SimplifyExpr(exact_only)": transform.SimplifyExpr(exact_only=True),
    "FoldScaleAxis": transform.FoldScaleAxis(),
    "ToANormalForm": transform.ToANormalForm(),
    "ToGraphNormalForm": transform.ToGraphNormalForm(),
    "LambdaLift": transform.LambdaLift(),
    "Inline": transform.Inline(only_marked=False),
    "PartialEvaluate": transform.PartialEvaluate(),
    "RemoveUnusedFunctions": transform.RemoveUnusedFunctions(),
    "CombineParallelDense": transform.CombineParallelDense(2),
    "ExpandOperators": transform.ExpandOperators(),
    "DynamicToStatic": transform.DynamicToStatic(),
    "default_pipeline": transform.Sequential(transform.default_pipeline()),
}


def program(body, params="%n: int32", before=""):
    return transform.InferType()(wb.parse(f"{before}\ndef @main({params}) {{ {body} }}"))


def run(module, *args):
    return wb.run(module, args, executor="interpreter")


def nodes(module, kind):
    return [term for term in post_order(module["main"].body) if isinstance(term, kind)]


def noise(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).uniform(-1, 1, shape).astype("float32")


def assert_same(actual, expected, is_exact=True):
    if isinstance(expected, wb.ConstructorValue):
        assert actual.tag == expected.tag
        assert_same(tuple(actual.fields), tuple(expected.fields), is_exact)
    elif isinstance(expected, tuple):
        for got, wanted in zip(actual, expected, strict=True):
            assert_same(got, wanted, is_exact)
    elif is_exact or expected.dtype.kind != "f":
        np.testing.assert_array_equal(actual, expected, strict=True)
        assert (np.signbit(actual) == np.signbit(expected))[expected == 0].all()
    else:
        np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-4, strict=True)


def assert_types_are_right(module):
    """Inference from scratch agrees with the types that a pass left on the nodes."""
    fresh = transform.InferType()(module.with_functions(module.functions))
    for name, function in module.functions.items():
        for kept, found in zip(post_order(function), post_order(fresh[name]), strict=True):
            if getattr(found, "known_type", None) is not None:
                # A `None` that nothing constrains any more may keep any type of option.
                assert kept.checked_type == found.checked_type or "[()" in str(found.checked_type)


def checked(step, module, *inputs):
    """The pass's result, once it is seen to keep the type and the results for each tuple of inputs."""
    module = transform.InferType()(module)
    result = step(module)
    assert result["main"].checked_type == module["main"].checked_type
    assert_types_are_right(result)
    for args in inputs:
        assert_same(run(result, *args), run(module, *args), step.is_exact)
    return result


def proved(step, module, *inputs):
    """As `checked`, and the provers must show it equal to the module for all inputs."""
    module, result = transform.InferType()(module), checked(step, module, *inputs)
    assert exactly(module, result).holds or (proof := over_the_reals(module, result)).holds, proof.reason
    return result
