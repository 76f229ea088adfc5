"""The text files in cases/, each with inputs beside their expected outputs."""

from pathlib import Path

import pytest

from workbench.testing import check_pass_file


@pytest.mark.parametrize("path", sorted(Path(__file__).with_name("cases").glob("*.test")), ids=lambda path: path.stem)
def test_cases(path):
    check_pass_file(path)
