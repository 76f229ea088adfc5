import pickle

import pytest

import workbench as wb
from workbench import transform

PROGRAM = "def @main(%x: float32) { %x }"


def wrapping(op, **options):
    return transform.function_pass(lambda function: function.replace(body=op(function.body)), name=op.name, **options)


@transform.module_pass(opt_level=1)
def add_helper(module, context):
    module["helper"] = wb.Function([], wb.const(context.opt_level))
    return module


def applied(passes):
    return set(wb.analysis.op_counts(transform.Sequential(passes)(wb.parse(PROGRAM))))


def test_levels_and_names_choose_the_passes_of_a_sequence():
    passes = [wrapping(wb.exp, opt_level=1), wrapping(wb.sin, opt_level=3), wrapping(wb.cos, opt_level=3)]
    assert applied(passes) == {"exp", "sin", "cos"}
    with transform.PassContext(opt_level=2):
        assert applied(passes) == {"exp"}
        assert "sin" in wb.analysis.op_counts(passes[1](wb.parse(PROGRAM)))
    with transform.PassContext(opt_level=2, required_pass=["cos"], disabled_pass=["exp"]):
        assert applied(passes) == {"cos"}


def test_instruments_watch_and_veto():
    events = []

    class Watcher:
        def should_run(self, module, info):
            return info.name != "sin"

        def run_before_pass(self, module, info):
            events.append(f"before {info.name}")

        def run_after_pass(self, module, info):
            events.append(f"after {info.name}")

    with transform.PassContext(instruments=[Watcher()]):
        assert applied([wrapping(wb.exp), wrapping(wb.sin)]) == {"exp"}
    assert events == ["before Sequential", "before exp", "after exp", "after Sequential"]


def test_the_callers_module_is_left_alone():
    module = wb.parse(PROGRAM)
    assert "helper" in add_helper(module)
    assert "helper" not in module


def test_a_decorated_pass_pickles():
    assert "helper" in pickle.loads(pickle.dumps(add_helper))(wb.parse(PROGRAM))


def test_a_decorated_class_takes_arguments():
    @transform.function_pass(opt_level=1)
    class Scale:
        def __init__(self, factor):
            self.factor = factor

        def transform_function(self, function, module, context):
            return function.replace(body=function.body * self.factor)

    assert Scale(3).name == "Scale"
    assert wb.run(Scale(3)(wb.parse(PROGRAM)), [2], executor="interpreter") == 6


@pytest.mark.parametrize(
    ("fn", "message"),
    [
        (lambda function: function.replace(body=function.body + wb.const(1)), "mine made an ill-typed program"),
        (lambda function: {}["key"], "mine failed: KeyError"),
        (lambda function: None, "mine failed"),
    ],
)
def test_a_failure_names_the_pass(fn, message):
    with pytest.raises(wb.PassError, match=message):
        transform.function_pass(fn, name="mine")(wb.parse(PROGRAM))
