import dataclasses
import io
import json
import os
import random
import zipfile
from pathlib import Path

import numpy as np
import pytest

import workbench as wb
from workbench.analysis import assert_alpha_equal, infer_types
from workbench.formats import atomic_write, load_archive, save_archive
from workbench.formats.tvm_json import read_tvm_json

FIXTURES = Path(__file__).parent / "fixtures"
SOURCE = (FIXTURES / "language.relay").read_text(encoding="utf-8")
EXTENSIONS = [".relay", ".wbir", ".json"]


@pytest.fixture(scope="module")
def module():
    return wb.parse(SOURCE)


def members_of(path):
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def write_zip(path, members):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return path


def test_version_1_archive_opens_for_ever():
    """Never write this fixture again: it stands for the files that users have."""
    module = wb.load(FIXTURES / "module_v1.wbir")
    assert_alpha_equal(module, infer_types(wb.parse(SOURCE)))
    doubled, total = wb.run(module, [np.float32([[1, 1]]), 4], executor="interpreter")
    assert (doubled.tolist(), total) == ([[6, 0]], 10)
    assert module["main"].span.line == 12


@pytest.mark.parametrize("extension", [*EXTENSIONS, ".txt", ".RELAY", ".Wbir"])
def test_save_then_load(module, extension, tmp_path):
    path = tmp_path / f"my prögram{extension}"
    wb.save(module, path)
    assert_alpha_equal(wb.load(str(path)), module)
    assert os.listdir(tmp_path) == [path.name]


@pytest.mark.parametrize("ending", ["\r\n", "\r"])
def test_untidy_text_reads_like_clean_text(module, ending, tmp_path):
    path = tmp_path / "untidy.relay"
    wb.save(module, path)
    path.write_bytes(("\ufeff" + path.read_text().replace("  ", "\t").replace("\n", ending)).encode())
    assert_alpha_equal(wb.load(path), module)


def test_dims_and_shapes_fix_the_inputs():
    for options in ({"dims": {"batch": 3}}, {"shapes": {"x": (3, 2)}}):
        fixed = wb.load(FIXTURES / "language.relay", **options)
        assert fixed["main"].params[0].checked_type == wb.TensorType([3, 2])


@pytest.mark.parametrize("extension", EXTENSIONS)
@pytest.mark.parametrize("constant", [wb.const(1), wb.const([1, 2])], ids=["scalar", "tensor"])
def test_file_cut_anywhere_is_refused_by_name(extension, constant, tmp_path):
    path = tmp_path / f"cut{extension}"
    wb.save(wb.IRModule({"f": wb.Function([], constant), "main": wb.Function([], wb.GlobalVar("f")())}), path)
    data = path.read_bytes().removesuffix(b"\n")
    for size in range(len(data)):
        path.write_bytes(data[:size])
        with pytest.raises(wb.WorkbenchError, match=rf"cut\{extension}"):
            wb.load(path)


@pytest.mark.parametrize("extension", [*EXTENSIONS, ".onnx"])
def test_unusable_files(extension, tmp_path):
    path = tmp_path / f"model{extension}"

    def assert_refused(words):
        with pytest.raises(wb.FormatError, match=rf"model\{extension}.*{words}"):
            wb.load(path)

    assert_refused("No such file")
    path.mkdir()
    assert_refused("folder")
    path.rmdir()
    path.touch()
    assert_refused("empty")
    path.write_text("version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n")
    assert_refused("Git LFS")
    with wb.limits.override(file_bytes=10):
        assert_refused("limits.file_bytes")


def test_mistaken_arguments(module, tmp_path):
    with pytest.raises(wb.FormatError, match="parse reads"):
        wb.load(SOURCE)
    with pytest.raises(wb.FormatError, match=r"\.wbir"):
        wb.save(module, tmp_path / "model.pickle")
    with pytest.raises(wb.FormatError, match="cannot write"):
        wb.save(module, tmp_path / "absent" / "model.relay")
    (tmp_path / "picture.png").write_bytes(b"\x89PNG")
    with pytest.raises(wb.FormatError, match="not UTF-8"):
        wb.load(tmp_path / "picture.png")


def test_failed_write_leaves_the_old_file_whole(tmp_path):
    path = tmp_path / "work.relay"
    path.write_text("old")
    with pytest.raises(KeyboardInterrupt), atomic_write(path) as file:
        file.write(b"half")
        file.flush()
        assert path.read_text() == "old"
        raise KeyboardInterrupt
    assert (path.read_text(), os.listdir(tmp_path)) == ("old", ["work.relay"])


def test_saving_keeps_links_and_permissions(module, tmp_path):
    target, link = tmp_path / "private.relay", tmp_path / "link.relay"
    target.touch(0o600)
    link.symlink_to(target)
    wb.save(module, link)
    assert link.is_symlink()
    assert target.stat().st_mode & 0o777 == 0o600
    assert_alpha_equal(wb.load(target), module)


def test_archive_stores_equal_weights_once(tmp_path):
    weights = [np.arange(6.0), np.arange(6.0), np.arange(6.0).reshape(2, 3), np.zeros((0, 2)), np.float64(1)]
    original = wb.Tuple([wb.const(each) for each in weights])
    save_archive(original, tmp_path / "a.wbir")
    copy = load_archive(tmp_path / "a.wbir")
    assert_alpha_equal(copy, original)
    assert copy.fields[0].data is copy.fields[1].data
    assert len(members_of(tmp_path / "a.wbir")) == 1 + 4


def test_archive_of_something_else_is_not_a_module(tmp_path):
    save_archive(wb.TensorType([2]), tmp_path / "a.wbir")
    assert load_archive(tmp_path / "a.wbir") == wb.TensorType([2])
    with pytest.raises(wb.FormatError, match="holds a TensorType"):
        wb.load(tmp_path / "a.wbir")


def test_archive_refusals(tmp_path):
    members = members_of(FIXTURES / "module_v1.wbir")
    pickled, huge = io.BytesIO(), io.BytesIO()
    np.save(pickled, np.array([None]), allow_pickle=True)
    np.lib.format.write_array_header_1_0(huge, {"descr": "<f4", "fortran_order": False, "shape": (2**40,)})
    for changes, words in [
        ({"nodes.json": b'{"format": "wbir", "version": 2}'}, "newer"),
        ({"nodes.json": members["nodes.json"].replace(b"relay.IRModule", b"workbench.Trace")}, "load_trace"),
        ({"arrays/0.npy": pickled.getvalue()}, "pickled"),
        ({"arrays/0.npy": huge.getvalue()}, "size that its header gives"),
        ({"nodes.json": members["nodes.json"].replace(b"relay.Let", b"os.system")}, "os.system"),
        ({"nodes.json": members["nodes.json"] + b" " * 500_000}, "times its packed size"),
        ({"padding": bytes(2_000_000)}, "limits.archive_bytes"),
    ]:
        with wb.limits.override(archive_bytes=1_000_000), pytest.raises(wb.FormatError, match=f"bad.wbir.*{words}"):
            wb.load(write_zip(tmp_path / "bad.wbir", members | changes))


def test_damaged_weight_is_noticed(tmp_path):
    path, weights = tmp_path / "a.wbir", np.arange(100_000, dtype=np.int32)
    wb.save(wb.const(weights), path)
    path.write_bytes(path.read_bytes().replace(weights[500:502].tobytes(), bytes(8)))
    with pytest.raises(wb.FormatError, match="damaged"):
        wb.load(path)


def mutate_json(document, rng):
    """Replace or remove one value, anywhere."""
    holders = [document]
    for holder in holders:
        children = holder.values() if isinstance(holder, dict) else holder
        holders += [child for child in children if isinstance(child, dict | list) and child]
    holder = rng.choice(holders)
    key = rng.choice(list(holder) if isinstance(holder, dict) else range(len(holder)))
    row = rng.randrange(120)
    holder[key] = rng.choice([None, -1, row, row, str(row), str(row), {"node": row}, 1e999, "", "add", [], {}, [[1]]])
    if rng.random() < 0.1:
        del holder[key]


def count_refusals(path, write_damaged, trials=50):
    """Anything but a module that prints, or our own error, fails the test."""
    refused = 0
    for _ in range(trials):
        write_damaged()
        try:
            assert wb.load(path).astext()
        except wb.WorkbenchError:
            refused += 1
    return refused


@pytest.mark.parametrize("seed", range(2))
def test_fuzzed_archive_gives_a_module_or_our_error(seed, tmp_path):
    rng, path, original = random.Random(seed), tmp_path / "fuzzed.wbir", FIXTURES / "module_v1.wbir"
    members = members_of(original)

    def flipped(data):
        data = bytearray(data)
        data[rng.randrange(len(data))] = rng.randrange(256)
        return bytes(data)

    def damage_table():
        document = json.loads(members["nodes.json"])
        mutate_json(document, rng)
        write_zip(path, members | {"nodes.json": json.dumps(document)})

    assert count_refusals(path, lambda: path.write_bytes(flipped(original.read_bytes())))
    assert count_refusals(path, lambda: write_zip(path, members | {"arrays/0.npy": flipped(members["arrays/0.npy"])}))
    assert count_refusals(path, damage_table)


@pytest.mark.parametrize("seed", range(3))
def test_fuzzed_tvm_json_gives_a_module_or_our_error(seed, tmp_path):
    rng, path = random.Random(seed), tmp_path / "fuzzed.json"
    text = (FIXTURES / ("list_sum.json", "const_dense.json", "ref_counter.json")[seed % 3]).read_text()

    def damage():
        document = json.loads(text)
        mutate_json(document, rng)
        path.write_text(json.dumps(document))

    assert count_refusals(path, damage)


def test_tvm_json_of_a_recursive_function():
    module = wb.load(FIXTURES / "list_sum.json")
    items = wb.ConstructorValue(module.constructor("Nil"))
    for item in (3, 4):
        items = wb.ConstructorValue(module.constructor("Cons"), [item, items])
    assert wb.run(module, [items], executor="interpreter") == 7
    assert module["total"].span.source.name == "source.relay"


def test_tvm_json_tells_rows_from_numbers():
    rows = [
        {"type_key": ""},
        {"type_key": "relay.Call", "attrs": {"op": "2", "args": "3", "attrs": "7"}},
        {"type_key": "Op", "repr_str": "take"},
        {"type_key": "Array", "data": [4, 4]},
        {"type_key": "relay.Var", "attrs": {"vid": "5", "type_annotation": "0"}},
        {"type_key": "relay.Id", "attrs": {"name_hint": "6"}},
        {"type_key": "runtime.String", "repr_str": "wrap"},
        {"type_key": "relay.attrs.TakeAttrs", "attrs": {"axis": "8", "batch_dims": "8", "mode": "6"}},
        {"type_key": "IntImm", "attrs": {"dtype": "int32", "value": "1"}},
    ]
    call = read_tvm_json({"root": 1, "nodes": rows, "b64ndarrays": []})["main"].body
    assert call.attrs.as_dict() == {"batch_dims": 1, "axis": 1, "mode": "wrap"}
    bias_add = wb.load(FIXTURES / "const_dense.json")["main"].body
    assert (bias_add.attrs.axis, bias_add.args[0].args[1].data[0].tolist()) == (1, [-2, -1.625, -1.625])


def test_the_manual_lists_every_limit():
    manual = (Path(__file__).parents[2] / "docs" / "files.md").read_text(encoding="utf-8")
    assert [field.name for field in dataclasses.fields(wb.limits) if f"| `{field.name}` |" not in manual] == []
