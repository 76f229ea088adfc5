import re
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from typing import Literal

import numpy as np
import onnx
import pytest

import workbench as wb
from tests.debug.programs import (
    LIST,
    choke_on_tanh,
    floats,
    fold_pad_into_pool,
    model,
    rename_everything,
    residual_net,
    swap_add,
    swap_subtract,
)
from workbench import transform
from workbench.debug.reduction.repro import workbench_script
from workbench.debug.reduction.search import Case, minimise
from workbench.debug.snapshot import Snapshot


def run_repro(case, folder):
    case.save(folder)
    return subprocess.run([sys.executable, "-I", folder / "repro.py"], capture_output=True, text=True, check=False)


def test_minimise_finds_what_matters():
    assert minimise(list(range(100)), lambda kept: {17, 80} <= set(kept)) == [17, 80]


def test_an_onnx_case_is_cut_from_the_users_graph(tmp_path):
    passes = [wb.onnx_pass(rename_everything), wb.onnx_pass(fold_pad_into_pool)]
    case = wb.reduce(wb.trace(residual_net(), passes))
    assert [node.name for node in case.model.graph.node] == ["pad28", "maxpool29"]
    assert case.passes == passes[1:]
    assert [value.size for value in case.inputs.values()] == [1]
    done = run_repro(case, tmp_path / "a folder")
    assert (done.returncode, done.stderr) == (
        1,
        "FAILED: element [0, 0, 0, 0] of the output maxpool29_out was 0.0 and is -1.0\n",
    )
    script = tmp_path / "a folder/repro.py"
    assert "workbench" not in script.read_text()
    script.write_text(script.read_text().replace("== 'MaxPool'", "== 'AveragePool'"))
    assert subprocess.run([sys.executable, script], capture_output=True, check=False).returncode == 0


def test_a_fault_that_needs_two_passes_keeps_both():
    def abs_to_relu_after_renaming(model):
        for node in model.graph.node:
            if node.op_type == "LeakyRelu" and node.name.startswith("renamed"):
                node.op_type = "Relu"
                del node.attribute[:]

    passes = [wb.onnx_pass(each) for each in (lambda model: model, rename_everything, abs_to_relu_after_renaming)]
    case = wb.reduce(wb.trace(residual_net(2), passes))
    assert case.passes == passes[1:]
    assert [node.op_type for node in case.model.graph.node] == ["LeakyRelu"]


def test_an_onnx_crash_is_reduced_with_its_weights():
    def dislike_convolutions(model):
        assert all(node.op_type != "Conv" for node in model.graph.node)

    case = wb.reduce(wb.trace(residual_net(), wb.onnx_pass(dislike_convolutions)))
    assert [node.op_type for node in case.model.graph.node] == ["Conv"]
    assert [list(each.dims) for each in case.model.graph.initializer] == [[1, 1, 1, 1]]
    assert case.verdict.kind == "crashed"


def test_names_from_a_model_stay_text(tmp_path):
    target = '"""); open("owned", "w") #\n\'ü/file'
    hostile = model("(float[2] x) => (float[2] y) { y = Relu(x) }")
    hostile.graph.node[0].name = hostile.graph.name = hostile.graph.node[0].input[0] = hostile.graph.input[0].name = (
        target
    )

    def spoil(model):
        for node in model.graph.node:
            node.op_type = "Abs" if node.name == target else node.op_type

    done = run_repro(wb.reduce(wb.trace(hostile, wb.onnx_pass(spoil, target))), tmp_path)
    assert done.stderr == "FAILED: element [0] of the output y was 0.0 and is 1.0\n"
    assert list(np.load(tmp_path / "inputs.npz")) == [target]
    assert onnx.load(tmp_path / "model.onnx").graph.node[0].name == target


def test_a_relay_case_and_its_script(tmp_path):
    program = floats("let %a = exp(%x + %y); let %b = tanh(%a) - nn.relu(%y); sigmoid(%b * %a)", "(8, 16)")
    case = wb.reduce(wb.trace(program, [transform.FoldConstant(), swap_add, swap_subtract]))
    assert wb.analysis.op_counts(case.module) == {"subtract": 1}
    assert [value.shape for value in case.inputs.values()] == [(1, 1), (1, 1)]
    assert case.summary == "1 node, 1 pass: swap_subtract changes the result"
    done = run_repro(case, tmp_path)
    assert (done.returncode, done.stderr) == (1, "")
    assert "The first bad step is swap_subtract" in done.stdout


def test_a_relay_crash_in_a_large_network():
    module = wb.testing.with_weights(wb.testing.lstm.get_net(3, 16))
    case = wb.reduce(wb.trace(module, [transform.FoldConstant(), choke_on_tanh]))
    assert wb.analysis.op_counts(case.module) == {"tanh": 1}
    assert case.model is None


def test_data_inputs_are_saved(tmp_path):
    @transform.function_pass
    def swap_clause_results(function):
        if not isinstance(function.body, wb.Match):
            return function
        return function.replace(body=function.body.clauses[1].rhs)

    program = wb.parse(LIST + "def @main(%l: List[int32]) { match (%l) { Cons(%h, _) => %h, Nil => 0 } }")
    done = run_repro(wb.reduce(wb.trace(program, swap_clause_results)), tmp_path)
    assert (done.returncode, done.stderr) == (1, "")


def test_a_rule_is_copied_into_the_script(tmp_path):
    @transform.rule(transform.is_op("abs")(transform.wildcard("x")))
    def drop_abs(x):
        return x

    done = run_repro(wb.reduce(wb.trace(floats("exp(abs(%x))"), transform.RulePass([drop_abs], "Tidy"))), tmp_path)
    assert (done.returncode, done.stderr) == (1, "")


def test_a_pass_that_cannot_be_copied_is_asked_for(tmp_path):
    fault = transform.function_pass(eval("lambda function: function.replace(body=function.params[0])"), name="Lost")
    done = run_repro(wb.reduce(wb.trace(floats("exp(%x)"), fault)), tmp_path)
    assert done.stderr.startswith("Put the pass Lost in PASSES")


def test_an_interrupt_gives_the_best_case_so_far():
    def interrupt(text):
        if not text.startswith("58 "):
            raise KeyboardInterrupt

    trace = wb.trace(residual_net(), wb.onnx_pass(fold_pad_into_pool))
    seen = []
    case = wb.reduce(trace, progress=lambda text: interrupt(text) if seen else seen.append(text))
    assert case.verdict.kind == "differs"
    assert len(case.model.graph.node) == 2
    assert all(value.size > 1 for value in case.inputs.values())


def test_what_cannot_be_reduced():
    with pytest.raises(wb.WorkbenchError, match="no bad step"):
        wb.reduce(wb.trace(floats("%x + %y"), swap_add))
    with pytest.raises(wb.WorkbenchError, match="no bad step"):
        wb.reduce(wb.compare(floats("%x"), floats("%x")))


def test_fuzzing_gives_the_same_reduced_failures_in_a_process_pool():
    passes = [transform.DeadCodeElimination(), swap_subtract]
    cases = wb.fuzz(passes, 3, seed=5)
    assert cases
    assert all(case.passes == [swap_subtract] and case.verdict.kind == "differs" for case in cases)
    assert min(wb.analysis.op_counts(case.module).total() for case in cases) == 1
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        pooled = wb.fuzz(passes, 3, seed=5, executor=pool)
        with pytest.raises(wb.PassError, match="another process"):
            wb.fuzz(transform.module_pass(lambda module: module), 1, executor=pool)
    assert [str(case) for case in pooled] == [str(case) for case in cases]


def test_fuzzing_a_sound_pipeline_finds_nothing():
    assert wb.fuzz(transform.default_pipeline(), 2) == []


def test_a_fault_that_changes_an_inner_shape_is_cut_out_alone():
    def drop_transpose(proto):
        for node in proto.graph.node:
            node.op_type = "Identity" if node.op_type == "Transpose" else node.op_type
        return proto

    program = model("""(float[2, 3] x) => (float[1, 6] y) {
        a = Transpose(x)  b = Tanh(a)  c = Flatten<axis = 0>(b)  y = Exp(c)
    }""")
    case = wb.reduce(wb.trace(program, [wb.onnx_pass(drop_transpose)]))
    assert case.verdict.kind == "differs"
    assert [node.op_type for node in case.model.graph.node] == ["Transpose"]


def test_a_pass_with_a_class_inside_it_still_starts_the_script(tmp_path):
    @transform.function_pass
    def drop_sigmoid(function):
        class Dropper(wb.ExprMutator):
            def visit_call(self, call):
                call = super().visit_call(call)
                return call.args[0] if call.op_name == "sigmoid" else call

        return Dropper().visit(function)

    done = run_repro(wb.reduce(wb.trace(floats("tanh(sigmoid(%x))"), drop_sigmoid)), tmp_path)
    assert (done.returncode, done.stderr) == (1, "")
    assert "The first bad step is drop_sigmoid" in done.stdout


@pytest.mark.parametrize("is_in_the_program", [True, False])
def test_a_users_operator_is_copied_into_the_script(is_in_the_program, tmp_path):
    @wb.op.register("reduce_test.shift", lambda attrs, data: data, fusion=wb.op.Fusion.ELEMENTWISE)
    def shift(data: np.ndarray, *, by: tuple[float, ...] | None = None, how: Literal["up", "down"] = "up"):
        return data + sum(by) * {"up": 1, "down": -1}[how]

    @transform.function_pass
    def fault(function):
        x = function.params[0]
        return function.replace(body=shift(x, by=[1], how="down") if function.body.op_name == "exp" else x)

    program = floats("reduce_test.shift(%x, by=[1, 2])" if is_in_the_program else "exp(%x)")
    done = run_repro(wb.reduce(wb.trace(program, fault)), tmp_path)
    assert (done.returncode, done.stderr) == (1, "")
    assert "differs: element [" in done.stdout


def test_an_operator_that_cannot_be_copied_is_asked_for(tmp_path):
    lost = wb.op.register("reduce_test.lost")(eval("lambda data: data + 1"))
    fault = transform.function_pass(lambda function: function.replace(body=function.params[0]))
    done = run_repro(wb.reduce(wb.trace(lost(wb.var("x", shape=(2,))), fault)), tmp_path)
    assert done.stderr.startswith("Register the operator reduce_test.lost")


def test_built_in_passes_are_named_and_not_copied():
    """Or the script would go on failing after the pass was mended."""
    passes = [wb.vm.pipeline()[1], transform.SimplifyExpr(exact_only=True), transform.FuseOps(), wb.vm.pipeline()[-1]]
    script = workbench_script(Case(Snapshot.open(floats("%x")), None, passes)).text
    assert re.findall(r"^    (workbench.*),$", script, re.MULTILINE) == [
        "workbench.transform.SimplifyInference(keep=tuple(['nn.group_norm', 'nn.instance_norm', 'nn.layer_norm']))",
        "workbench.transform.SimplifyExpr(exact_only=True)",
        "workbench.transform.FuseOps()",
        "workbench.vm.passes.FuseKernels()",
    ]


@pytest.mark.parametrize("name", ["model.relay", "inputs.npz", "repro.py"])
def test_a_case_does_not_replace_the_users_own_file(name, tmp_path):
    (tmp_path / name).write_text("mine")
    with pytest.raises(wb.WorkbenchError, match=f"{name} is not from an earlier case"):
        wb.reduce(wb.trace(floats("%x - %y", "(2)"), [swap_subtract])).save(tmp_path)
    assert {each.name: each.read_text() for each in tmp_path.iterdir()} == {name: "mine"}


def test_a_case_replaces_an_earlier_one_but_no_model_that_lay_beside_it(tmp_path):
    (tmp_path / "model.onnx").write_text("mine")
    for shape in ["(2)", "(2, 2)"]:
        wb.reduce(wb.trace(floats("%x - %y", shape), [swap_subtract])).save(tmp_path)
    assert wb.load(tmp_path / "model.relay")["main"].params[0].type_annotation.shape == (1, 1)
    case = wb.reduce(wb.trace(residual_net(), [wb.onnx_pass(fold_pad_into_pool)]))
    with pytest.raises(wb.WorkbenchError, match=r"model\.onnx is not from an earlier case"):
        case.save(tmp_path)
    assert (tmp_path / "model.onnx").read_text() == "mine"
    case.save(tmp_path / "case")
    (tmp_path / "case/model.onnx").write_text("stale")
    case.save(tmp_path / "case")
    assert len(onnx.load(tmp_path / "case/model.onnx").graph.node) == 2


def test_two_models_reduce_to_a_script_that_fails_until_they_agree(tmp_path):
    case = wb.reduce(wb.compare(residual_net(2), fold_pad_into_pool(residual_net(2))))
    assert case.summary == "2 nodes against 1: the step changes the result"
    assert run_repro(case, tmp_path).stderr.startswith("FAILED: element")
    (tmp_path / "after.onnx").write_bytes((tmp_path / "before.onnx").read_bytes())
    assert subprocess.run([sys.executable, tmp_path / "repro.py"], capture_output=True, check=False).returncode == 0


def test_a_script_takes_text_and_gives_maps(tmp_path):
    def classifier(labels):
        made = model(f"""(string[n] word) => (seq(map(int64, float)) y) <int64[2] shape = {{-1, 1}}> {{
            code = ai.onnx.ml.LabelEncoder<keys_strings = ["cat"], values_floats = [2.0], default_float = 0.5>(word)
            column = Reshape(code, shape)  other = Neg(column)  both = Concat<axis = 1>(column, other)
            y = ai.onnx.ml.ZipMap<classlabels_int64s = {labels}>(both)
        }}""")
        made.opset_import.append(onnx.helper.make_opsetid("ai.onnx.ml", 3))
        return made

    done = run_repro(wb.reduce(wb.compare(classifier([1, 2]), classifier([2, 1]))), tmp_path)
    assert (done.returncode, done.stderr[:7]) == (1, "FAILED:")


def test_a_step_of_a_loaded_trace_reduces_to_a_pair(tmp_path):
    wb.trace(floats("sigmoid(exp(%x + %y) - tanh(%y))"), swap_subtract).save(tmp_path / "trace.wbir")
    case = wb.reduce(wb.load_trace(tmp_path / "trace.wbir"))
    assert case.summary == "1 node against 1: the step changes the result"
    done = run_repro(case, tmp_path / "case")
    assert (done.returncode, done.stderr) == (1, "")
    assert wb.analysis.op_counts(wb.load(tmp_path / "case/after.relay")) == {"subtract": 1}
