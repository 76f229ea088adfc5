from tests.op.operators_page import PAGE, page


def test_the_page_of_operators_is_current():
    assert PAGE.read_text(encoding="utf-8") == page(), "run: python -m tests.op.operators_page"
