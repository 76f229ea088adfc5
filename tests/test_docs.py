"""The manual's examples run and print what it shows, and its links lead somewhere."""

import re

import pytest

from tests.examples import EXAMPLE, PAGES, matches, refreshed

PAGES_WITH_EXAMPLES = [page for page in PAGES if EXAMPLE.search(page.read_text(encoding="utf-8"))]
TORCH_PAGES = [page for page in PAGES_WITH_EXAMPLES if "\nimport torch\n" in page.read_text(encoding="utf-8")]
"""`make test-torch` runs their examples."""


def prose(page):
    return re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)


def anchors(page):
    text = re.sub(r"```.*?```", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)
    headings = re.findall(r"^#+ (.*)", text, flags=re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize(
    "page", [page for page in PAGES_WITH_EXAMPLES if page not in TORCH_PAGES], ids=lambda page: page.name
)
def test_examples_print_what_the_page_shows(page):
    text = page.read_text(encoding="utf-8")
    assert text == refreshed(text), f"if the new output is right, run: python -m tests.examples {page}"


@pytest.mark.parametrize(
    ("shown", "is_match"),
    [
        ("a 1.5 s\nb\nc\n", True),
        ("a ... s\nb\nc\n", True),
        ("a 1.5 s\n...\n", True),
        ("a ...\nc\n", False),
        ("a 1.5 s\nb\n", False),
        ("a 1.6 s\n...\n", False),
        ("", False),
    ],
)
def test_what_an_ellipsis_stands_for(shown, is_match):
    assert matches(shown, "a 1.5 s\nb\nc\n") == is_match


def test_refreshing_changes_only_the_outputs_that_are_wrong():
    page = "```python\nn = 2\nprint(0)\n```\n\n```python\nprint('took 3 s', n, sep='\\n')\n```\n\n```text\n{}```\n"
    assert refreshed(page.format("took ... s\n1\n")) == page.format("took ... s\n2\n")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", prose(page))
    assert [target for target in targets if not (page.parent / target).exists()] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_headings(page):
    links = re.findall(r"\]\((?!https?:)([^)#]*)#([^)]+)\)", prose(page))
    assert [(name, anchor) for name, anchor in links if anchor not in anchors(page.parent / (name or page.name))] == []


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text(encoding="utf-8")
    assert [page.name for page in PAGES[1:] if f"docs/{page.name}" not in readme] == []
