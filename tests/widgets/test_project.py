import pytest

import workbench as wb
from workbench.widgets.project import Project


@pytest.mark.parametrize(
    ("earlier", "later"),
    [
        ("original", "optimized"),
        ("net.before", "net.after"),
        ("optimized_before", "optimized_after"),
        ("model", "model-sim"),
        ("model", "model_v2"),
        ("step9", "step10"),
        ("oldNet", "newNet"),
        ("unoptimised", "optimised"),
        ("net_fp32", "net_fp16"),
    ],
)
def test_two_programs_are_compared_in_the_order_that_their_names_suggest(tmp_path, earlier, later):
    paths = [tmp_path / f"{name}.relay" for name in (earlier, later)]
    for path, operator in zip(paths, ("exp", "tanh"), strict=True):
        wb.save(wb.parse(f"fn (%x: float32) {{ {operator}(%x) }}"), path)
    for given in (paths, paths[::-1]):
        assert wb.analysis.op_counts(Project.open(given).module) == {"exp": 1}


def test_only_text_is_told_to_change_its_encoding(tmp_path):
    (tmp_path / "graph.png").write_bytes(b"\x89PNG\r\n\x1a\n")
    with pytest.raises(wb.FormatError, match=r"graph\.png is not a program: choose .*\.onnx"):
        Project.open([tmp_path / "graph.png"])
    (tmp_path / "net.relay").write_text("fn (%x: float32) { %x }", encoding="utf-16")
    with pytest.raises(wb.FormatError, match="save it as UTF-8"):
        Project.open([tmp_path / "net.relay"])
