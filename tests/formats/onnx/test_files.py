"""ONNX files and their external data."""

import os
import random
import shutil

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import workbench as wb
from tests.formats.onnx.support import assert_same, interpret, judge, model_of, noise
from tests.formats.onnx.test_control_flow import GROWING
from tests.formats.onnx.test_import import HEADS
from workbench.formats.onnx import external, model_download, read_model, weights
from workbench.formats.onnx.sessions import open_session, plain_options
from workbench.numerics.mapping import mapped_file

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


@pytest.mark.filterwarnings("ignore:The onnxtxt format")
@pytest.mark.parametrize("suffix", [".pb", ".onnxtxt", ".textproto", ".json"])
def test_each_encoding_of_onnx_opens_or_is_named_as_damaged(suffix, tmp_path):
    path = tmp_path / f"m{suffix}"
    onnx.save(product(), path)
    assert_same(interpret(wb.load(path), [X]), [X @ WEIGHT], 1e-4)
    path.write_bytes(path.read_bytes()[:150] + b"}" + path.read_bytes()[150:])
    with pytest.raises(wb.FormatError, match=rf"m\{suffix}"):
        wb.load(path)


@pytest.mark.parametrize("name", ["m.ort", "renamed.onnx"])
def test_onnx_runtimes_own_format_is_named(name, tmp_path):
    options = plain_options()
    options.optimized_model_filepath = str(tmp_path / "m.ort")
    open_session(product(), options)
    with pytest.raises(wb.FormatError, match="ORT format"):
        wb.load((tmp_path / "m.ort").rename(tmp_path / name))


def test_external_data_may_be_empty_or_have_no_length(tmp_path):
    model = model_of("g (float[2] x) => (float[?] y) { y = Concat<axis = 0>(x, none, a, b) }")
    for name, size in {"none": 0, "a": 3, "b": 4}.items():
        model.graph.initializer.append(numpy_helper.from_array(noise(size), name))
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, size_threshold=0)
    for tensor in model.graph.initializer:
        tensor.external_data.remove(next(entry for entry in tensor.external_data if entry.key == "length"))
    (tmp_path / "m.onnx").write_bytes(model.SerializeToString())
    assert_same(interpret(wb.load(tmp_path / "m.onnx"), [noise(2)]), [np.concatenate([noise(2), noise(3), noise(4)])])


def test_a_save_deletes_the_data_of_the_model_that_it_replaces(path, monkeypatch):
    module = wb.load(path)
    with monkeypatch.context() as patch:
        patch.setattr(weights, "LARGEST_INLINE", 1000)
        for _ in range(2):
            wb.save(module, path)
            assert len(list(path.parent.glob("*.data"))) == 1
            assert_same(interpret(wb.load(path), [X]), [X @ WEIGHT])
    wb.save(module, path)
    assert list(path.parent.iterdir()) == [path]


def test_a_save_keeps_data_that_another_model_uses(path):
    other = shutil.copy(path, path.with_name("with_past.onnx"))
    wb.save(wb.load(path), path)
    assert_same(interpret(wb.load(other), [X]), [X @ WEIGHT])


@pytest.mark.parametrize("largest", [1000, 10**6])
def test_a_download_has_the_weights(path, tmp_path, monkeypatch, largest):
    monkeypatch.setattr(weights, "LARGEST_INLINE", largest)
    for number, source in enumerate((path, read_model(path), wb.load(path))):
        name, data = model_download(source, "net.onnx")
        assert name == ("net.zip" if largest == 1000 else "net.onnx")
        (folder := tmp_path / str(number)).mkdir()
        (folder / name).write_bytes(data)
        if name == "net.zip":
            shutil.unpack_archive(folder / name, folder)
        assert_same(judge(onnx.load(folder / "net.onnx"), [X]), [X @ WEIGHT])


@pytest.fixture
def mapped(path, monkeypatch):
    monkeypatch.setattr(external, "SMALLEST_MAPPED_FILE", 0)
    return path


def weight_of(module):
    return module["main"].body.args[1]


def test_large_weights_are_mapped_and_hashed_once(mapped, monkeypatch):
    expected, reads, pread = wb.const(WEIGHT).digest, [], os.pread
    monkeypatch.setattr(os, "pread", lambda *args: reads.append(args) or pread(*args))
    with wb.limits.override(file_bytes=1000):
        first, second = weight_of(wb.load(mapped)), weight_of(wb.load(mapped))
    assert first.data is second.data
    assert mapped_file(first.data).path == mapped.with_name("net.onnx.data")
    assert (first.digest, second.digest, len(reads)) == (expected, expected, 1)


def test_a_file_cut_short_under_its_mapping_is_an_error(mapped, tmp_path):
    module = wb.load(mapped, dims={"n": 2})
    machine, session = wb.vm.VirtualMachine(wb.vm.compile(module, passes=[])), open_session(module)
    uses = [
        lambda: interpret(module, [X])[0],
        lambda: machine.invoke("main", X),
        lambda: session.run(None, {"x": X})[0],
        lambda: judge(wb.to_onnx(module), [X])[0],
    ]
    assert_same([use() for use in uses], [X @ WEIGHT] * 4, 1e-4)
    os.truncate(mapped.with_name("net.onnx.data"), 0)
    for use in (*uses, lambda: wb.save(module, tmp_path / "m.wbir")):
        with pytest.raises(wb.FormatError, match=r"net\.onnx\.data was changed or cut short"):
            use()


def test_a_mapped_model_outlives_its_files(mapped):
    module = wb.load(mapped)
    wb.save(module, mapped)
    assert list(mapped.parent.iterdir()) == [mapped]
    assert_same([*interpret(module, [X]), *open_session(module).run(None, {"x": X})], [X @ WEIGHT] * 2)


def test_a_session_takes_a_model_past_the_limit_of_protobuf(mapped, monkeypatch):
    monkeypatch.setattr(weights, "LARGEST_INLINE", 1000)
    sessions = [open_session(read_model(mapped, mapped=True), model_file=mapped), open_session(product())]
    assert_same([each.run(None, {"x": X})[0] for each in sessions], [X @ WEIGHT] * 2)
    assert all(len(each.native._model_bytes) < 1000 for each in sessions)
