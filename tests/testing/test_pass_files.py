import pytest

import workbench as wb
from workbench.testing import check_pass_file

FOLD = "passes: FoldConstant\nparams: %n: int32\n"


@pytest.fixture
def check(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def check(text, *passes):
        (tmp_path / "a.test").write_bytes(text.encode())
        return check_pass_file("a.test", passes)

    return check


def test_every_kind_of_section(check):
    text = """\ufeff// A comment.
passes: Inline{only_marked=false}, FoldConstant
input:  def @two() { 1 + 1 }
        def @main(%m: int32) { %m * @two() }
output: def @main(%renamed: int32) { %renamed * 2 }
params: %n: int32,
        %x: float32
definitions: type Nat { Zero }
input:  (Zero, %x)
// Another.
output: unchanged
passes: default
input:  %n + %x
error:  add cannot take
"""
    assert check(text) == check(text.replace("\n", "\r\n")) == 3


def test_all_failures_are_reported_with_their_lines(check):
    cases = [
        "1 + 1\noutput: 3",
        "1 + 1\noutput: 2",
        "1 + 1\noutput: unchanged",
        "1\nerror: no",
        "%n + 1f\nerror: other",
    ]
    with pytest.raises(AssertionError) as failure:
        check(FOLD + "".join(f"input: {case}\n" for case in cases))
    headlines = [line for line in str(failure.value).splitlines() if line.startswith(("a.test", "4 of"))]
    assert [line.split(": ")[0] for line in headlines][:5] == [
        "4 of 5 cases failed",
        *(f"a.test:{n}" for n in (3, 7, 9, 11)),
    ]


def test_a_slip_in_the_test_is_not_the_expected_error(check):
    with pytest.raises(AssertionError, match=r"a\.test:3:13: .*%typo"):
        check(FOLD + "input: %n + %typo\nerror: %typo")
    with pytest.raises(AssertionError, match="no pass named Fold;"):
        check("passes: Fold\ninput: 1\nerror: Fold")


def test_a_file_names_the_users_passes(check):
    class Scale(wb.transform.FunctionPass):
        def __init__(self, factor=2):
            self.factor = factor

        def transform_function(self, function, module, context):
            return function.replace(body=function.body * self.factor)

    @wb.transform.function_pass
    def negate(function):
        return function.replace(body=-function.body)

    assert check("passes: Scale{factor=3}, negate\nparams: %n: int32\ninput: %n\noutput: -(%n * 3)", Scale, negate) == 1


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("// Nothing.", "has no case"),
        (FOLD + " input: 1\n output: 2", "has no case"),
        ("pass: FoldConstant\ninput: 1\noutput: 1", "must start with"),
        ("input: 1\noutput: 1", "a.test:1: name the passes"),
        (FOLD + "input: 1\ninput: 1\noutput: 1", "a.test:3: this `input:` needs"),
        (FOLD + "input: 1", "a.test:3: this `input:` needs"),
        (FOLD + "input: 1\nerror:", "a.test:3: this `input:` needs"),
        (FOLD + "output: 1", "a.test:3: `output:` must follow"),
    ],
)
def test_a_malformed_file_never_passes(check, text, message):
    with pytest.raises(wb.FormatError, match=message):
        check(text)
