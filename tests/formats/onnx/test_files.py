"""ONNX files and their external data."""

import random

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import workbench as wb
from tests.formats.onnx.support import assert_same, interpret, model_of, noise
from tests.formats.onnx.test_control_flow import GROWING
from tests.formats.onnx.test_import import HEADS
from workbench.formats.onnx import external, model_download, read_model, weights

WEIGHT, X = noise(40, 30), noise(2, 40)


def product():
    model = model_of("g (float[n, 40] x) => (float[n, 30] y) { y = MatMul(x, w) }")
    model.graph.initializer.append(numpy_helper.from_array(WEIGHT, "w"))
    return model


@pytest.fixture
def path(tmp_path):
    (tmp_path / "model").mkdir()
    path = tmp_path / "model/net.onnx"
    onnx.save(product(), path, save_as_external_data=True, location="net.onnx.data")
    return path


def point_at(path, **entries):
    model = onnx.load(path, load_external_data=False)
    for entry in model.graph.initializer[0].external_data:
        entry.value = entries.get(entry.key, entry.value)
    path.write_bytes(model.SerializeToString())


def test_external_data_is_read_into_the_model(path):
    assert read_model(path).graph.initializer == product().graph.initializer
    assert_same(interpret(wb.load(path, dims={"n": 2}), [X]), [X @ WEIGHT])


def test_a_model_and_its_data_may_both_be_links_into_one_folder(path, tmp_path):
    (tmp_path / "snapshot").mkdir()
    for file in path.parent.iterdir():
        (tmp_path / "snapshot" / file.name).symlink_to(file)
    assert_same(interpret(wb.load(tmp_path / "snapshot/net.onnx"), [X]), [X @ WEIGHT])


@pytest.mark.parametrize("way", ["relative", "absolute", "link"])
def test_nothing_outside_the_folder_is_read(path, tmp_path, way):
    outside = path.with_name("net.onnx.data").rename(tmp_path / "outside")
    path.with_name("link").symlink_to(outside)
    point_at(path, location={"relative": "../outside", "absolute": str(outside), "link": "link"}[way])
    with pytest.raises(wb.FormatError, match="outside the model's folder"):
        wb.load(path)


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        ({"location": "gone.data"}, "gone.data"),
        ({"offset": "8"}, "cut short"),
        ({"offset": "-1"}, "cut short"),
        ({"length": "many"}, "malformed"),
        ({"length": "8"}, "does not fit its shape"),
    ],
)
def test_bad_external_data_is_named(path, entries, message):
    point_at(path, **entries)
    with pytest.raises(wb.FormatError, match=rf"net\.onnx.*{message}"):
        wb.load(path)


def test_external_data_counts_towards_the_limit(path):
    with wb.limits.override(file_bytes=WEIGHT.nbytes + 1), pytest.raises(wb.FormatError, match="file_bytes"):
        wb.load(path)


def test_a_model_without_its_data_asks_for_the_path(path):
    with pytest.raises(wb.FormatError, match="by its path"):
        wb.from_onnx(onnx.load(path, load_external_data=False))


def test_weights_too_large_for_one_file_go_beside_it(tmp_path, monkeypatch):
    monkeypatch.setattr(weights, "LARGEST_INLINE", 1000)
    wb.save(wb.from_onnx(product()), tmp_path / "big.onnx")
    assert (tmp_path / "big.onnx").stat().st_size < 1000
    np.testing.assert_array_equal(numpy_helper.to_array(onnx.load(tmp_path / "big.onnx").graph.initializer[0]), WEIGHT)


def test_a_failed_save_leaves_the_old_file(path):
    before = path.read_bytes()
    with pytest.raises(wb.FormatError):
        wb.save(wb.parse("def @main(%n: int32) { ref(%n) }"), path)
    assert path.read_bytes() == before


@pytest.mark.parametrize("graph", [HEADS, GROWING], ids=["heads", "loop"])
def test_a_damaged_file_gives_a_module_or_our_error(graph, tmp_path):
    data, rng, refused = model_of(graph).SerializeToString(), random.Random(0), 0
    for _ in range(400):
        damaged = bytearray(data)
        damaged[rng.randrange(len(data))] = rng.choice([0, 1, 2, 7, 127, 255, rng.randrange(256)])
        (tmp_path / "m.onnx").write_bytes(damaged)
        try:
            assert wb.load(tmp_path / "m.onnx").is_typed
        except wb.WorkbenchError:
            refused += 1
    assert 0 < refused < 400
