import builtins

import numpy as np
import pytest

import workbench as wb
from workbench.draw.python_source import python_source


def rebuilt(program):
    namespace = {}
    exec(python_source(program), namespace)
    assert not namespace.keys() & vars(builtins).keys()
    return namespace["module"]


def test_it_reads_as_a_person_would_write_it():
    x = wb.var("x", shape=("batch", 2))
    source = python_source(wb.nn.softmax(wb.nn.dense(x, wb.const([[0.1, 2.0]])), axis=0))
    assert source.splitlines()[2:6] == [
        "x = wb.var('x', shape=['batch', 2], dtype='float32')",
        "constant = wb.const([[0.1, 2.0]], 'float32')",
        "dense = wb.nn.dense(x, constant)",
        "softmax = wb.nn.softmax(dense, axis=0)",
    ]


@pytest.mark.parametrize("seed", range(10))
def test_random_programs_are_rebuilt_typed_or_not(seed):
    module = wb.testing.random_program(seed)
    for each in (module, wb.transform.InferType()(module)):
        wb.analysis.assert_alpha_equal(rebuilt(each), each)


@pytest.mark.parametrize("name", ["'); raise SystemExit('", "a\nraise SystemExit", "class", "wb", "sum", "1", "名", ""])
def test_names_stay_text(name):
    x, y = wb.var(name, shape=[name or "n"]), wb.var(name, shape=[1])
    module = wb.IRModule({name: wb.Function([x, y], x - y).with_attr(name, name)})
    copy = rebuilt(module)
    wb.analysis.assert_alpha_equal(copy, module)
    assert [param.name_hint for param in copy[name].params] == [name, name]


@pytest.mark.parametrize(
    "array",
    [
        np.float32([np.nan, -np.inf, -0.0]),
        np.float16([0.1, -0.0]),
        np.float64([1e-320, 0.1]),
        np.uint64([2**64 - 1]),
        np.zeros((0, 3), "int8"),
        np.array(True),
        np.random.default_rng(0).standard_normal((40, 40), "float32"),
    ],
)
def test_constants_keep_every_bit(array):
    assert rebuilt(wb.const(array))["main"].body.digest == wb.const(array).digest


def test_operators_whose_python_function_differs():
    text = """fn (%x: Tensor[(1, 2, 4, 4), float32]) {
      %0 = split(nn.max_pool2d(%x, pool_size=[2], padding=[1]), indices_or_sections=2, axis=1);
      (nn.dropout(%0.0), nn.leaky_relu(%0.1), clip(%x, a_min=0f, a_max=1f), add(%x))
    }"""
    module = wb.parse(text)
    wb.analysis.assert_alpha_equal(rebuilt(module), module)


def test_a_long_chain_gives_flat_source():
    chain = wb.var("x", "float32")
    for _ in range(3000):
        chain = wb.exp(chain)
    assert wb.analysis.op_counts(rebuilt(chain))["exp"] == 3000


def test_large_weights_are_refused():
    with pytest.raises(wb.WorkbenchError, match=r"save a \.wbir"):
        python_source(wb.const(np.zeros(2**21, "float32")))
