"""A program that is written against a release keeps working in every later one."""

import pytest

from tests.interface import accepts_every_call_of, current, released


def test_all_that_was_released_is_still_there():
    now = current()
    broken = [
        f"{name}{old} is now {name + now[name] if name in now else 'gone'}"
        for name, old in released().items()
        if name not in now or not accepts_every_call_of(now[name], old)
    ]
    assert broken == []


@pytest.mark.parametrize(
    ("new", "is_compatible"),
    [
        ("(a, b=1, *, c=2)", True),
        ("(a, b=1, d=0, *, c=2, e=3)", True),
        ("(a=0, b=1, c=2)", True),
        ("(b, a=1, *, c=2)", False),
        ("(a, b=5, *, c=2)", False),
        ("(a, b, *, c=2)", False),
        ("(a, b=1)", False),
        ("(a, b=1, *, c=2, d)", False),
        ("(a, *, b=1, c=2)", False),
        ("", False),
    ],
)
def test_what_counts_as_a_break(new, is_compatible):
    assert accepts_every_call_of(new, "(a, b=1, *, c=2)") == is_compatible
