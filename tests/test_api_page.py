from tests.api_page import PAGE, docstring, page, public


def test_the_api_page_is_current():
    assert PAGE.read_text(encoding="utf-8") == page(), "run: python -m tests.api_page"


def test_every_public_name_has_a_docstring():
    named = {}
    for name, (subject, methods) in public().items():
        named |= {name: subject} | {f"{name}.{each}": method for each, method in methods.items()}
    assert [name for name, subject in named.items() if not docstring(subject)] == []
