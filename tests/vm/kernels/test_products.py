import pytest

import workbench as wb
from tests.vm.kernels.guarded import ROUNDS, assert_close, check, module_of, op, run_function, sizes, tensor
from workbench.vm.passes import lowering_pipeline


def random_convolution(rng, rank, transposed=False, depthwise=False):
    groups = int(rng.integers(2, 40) if depthwise else rng.choice([1, 1, 2, 3]))
    inputs, outputs = (1, 1) if depthwise else (int(rng.integers(1, 20)), int(rng.integers(1, 90)))
    window, dilation, padding = sizes(rng, rank, 6 if depthwise else 3), sizes(rng, rank, 2), sizes(rng, 2 * rank, 2, 0)
    image = [(size - 1) * step + int(rng.integers(5, 10)) for size, step in zip(window, dilation, strict=True)]
    weight = [inputs * groups, outputs] if transposed else [outputs * groups, inputs]
    attrs = {"strides": sizes(rng, rank, 3), "dilation": dilation, "padding": padding, "groups": groups}
    if transposed:
        attrs["output_padding"] = sizes(rng, rank, 1, 0)
    data = tensor(rng, [*sizes(rng, 1, 2), inputs * groups, *image], specials=2)
    return data, tensor(rng, weight + window), attrs


def check_lowered(rng, build, inputs, uses, winograd=True, tolerance=None):
    module = module_of(build, inputs)
    lowered = wb.transform.Sequential(lowering_pipeline(winograd))(module)
    assert wb.analysis.op_counts(lowered)[uses]
    expected = wb.run(module, inputs, executor="interpreter")
    assert_close(wb.run(lowered, inputs, executor="interpreter"), expected, tolerance)
    assert_close(run_function(lowered["main"], inputs, threads=int(rng.choice([1, 2, 3, 16]))), expected, tolerance)


@pytest.mark.parametrize("name", ["nn.conv1d", "nn.conv3d", "nn.conv1d_transpose", "nn.conv2d_transpose"])
def test_other_convolutions(rng, name):
    for _ in range(2 * ROUNDS):
        data, weight, attrs = random_convolution(rng, int(name[7]), "transpose" in name)
        check(rng, lambda x, w, attrs=attrs: wb.nn.relu(op(name)(x, w, **attrs)), data, weight)


@pytest.mark.parametrize("depthwise", [False, True])
def test_convolution_with_weights_given_at_run_time(build, rng, depthwise):
    for _ in range(3 * ROUNDS):
        data, weight, attrs = random_convolution(rng, 2, depthwise=depthwise)
        check(rng, lambda x, w, attrs=attrs: op("nn.conv2d")(x, w, **attrs), data, weight)


def test_depthwise_signal(rng):
    data, weight, attrs = random_convolution(rng, 1, depthwise=True)
    check(rng, lambda x, w: op("nn.conv1d")(x, w, **attrs), data, weight)


def test_packed_convolution_with_an_epilogue(build, rng):
    for _ in range(4 * ROUNDS):
        data, weight, attrs = random_convolution(rng, 2)

        def block(x, weight=weight, attrs=attrs):
            first, second = (op("nn.conv2d")(x, wb.const(w), **attrs) for w in (weight, weight[::-1]))
            return wb.nn.relu(first + wb.const(tensor(rng, (len(weight), 1, 1))) + second)

        check_lowered(rng, block, [data], "packed.conv2d", winograd=False)


def test_matmul_broadcasts(build, rng):
    for _ in range(5 * ROUNDS):
        rows, depth, columns = (int(rng.choice([1, 2, *sizes(rng, 4, 90)])) for _ in range(3))
        batch = sizes(rng, rng.integers(0, 3), 3)
        left, right = ([each if rng.random() < 0.7 else 1 for each in batch[rng.integers(0, 2) :]] for _ in range(2))
        inputs = tensor(rng, [*left, rows, depth], specials=1), tensor(rng, [*right, depth, columns], specials=1)
        check(rng, lambda a, b, c: op("matmul")(a, b) * c, *inputs, tensor(rng, (rows, 1)))


@pytest.mark.parametrize(
    ("left", "right"), [((7,), (7,)), ((7,), (3, 7, 5)), ((2, 9, 7), (7,)), ((4, 0), (0, 5)), ((0, 3), (3, 5))]
)
def test_matmul_of_vectors_and_empty_matrices(rng, left, right):
    check(rng, op("matmul"), tensor(rng, left), tensor(rng, right))


@pytest.mark.parametrize(
    ("dtype", "out_dtype"), [("float64", None), ("float16", None), ("int8", "int32"), ("int64", None)]
)
def test_products_of_other_dtypes(rng, dtype, out_dtype):
    for rows in (1, 11):
        inputs = tensor(rng, (rows, 13), dtype), tensor(rng, (19, 13), dtype)
        check(rng, lambda a, b: op("nn.dense")(a, b, out_dtype=out_dtype), *inputs)
    inputs = tensor(rng, (1, 3, 6, 7), dtype), tensor(rng, (5, 3, 2, 2), dtype)
    check(rng, lambda x, w: op("nn.conv2d")(x, w, padding=1, out_dtype=out_dtype), *inputs)


@pytest.mark.parametrize("equation", ["bqhd,bkhd->bhqk", "qd,dk->kq", "q,k->qk", "bd,bd->", "bhqk,bkhd->bqhd"])
def test_einsum(rng, equation):
    extents = {"b": 2, "h": 3, "q": 9, "k": 21, "d": 5}
    inputs = [tensor(rng, [extents[letter] for letter in term]) for term in equation.split("->")[0].split(",")]
    check(rng, lambda *operands: op("einsum")(operands, equation=equation), *inputs)


def test_transposed_operands(rng):
    inputs = tensor(rng, (3, 17, 9)), tensor(rng, (1, 21, 17))
    check(rng, lambda a, b: op("nn.batch_matmul")(a, b, transpose_a=True, transpose_b=True), *inputs)


@pytest.mark.parametrize(("rows", "depth", "columns"), [(1, 70, 200), (101, 1500, 130), (400, 9, 20)])
def test_packed_dense_in_each_loop_order(build, rng, rows, depth, columns):
    weight = wb.const(tensor(rng, (columns, depth)))
    check_lowered(
        rng, lambda x: wb.tanh(op("nn.dense")(x, weight) * 0.01), [tensor(rng, (rows, depth))], "packed.dense"
    )


def test_weights_packed_for_another_processor(rng, monkeypatch):
    data, weight = tensor(rng, (9, 20)), wb.const(tensor(rng, (50, 20)))
    module = module_of(lambda x: op("nn.dense")(x, weight), [data])
    for packed_for, run_on in (("generic", "host"), ("host", "generic")):
        monkeypatch.setenv("WORKBENCH_CPU", packed_for)
        lowered = wb.transform.Sequential(lowering_pipeline())(module)
        monkeypatch.setenv("WORKBENCH_CPU", run_on)
        assert_close(run_function(lowered["main"], [data]), data @ weight.data.T)
