import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from workbench import FormatError
from workbench.formats.tensors import read_tensors, sample_paths, write_tensors


def data_set(folder, *tensors):
    folder.mkdir(parents=True)
    for index, (name, value) in enumerate(tensors):
        onnx.save_tensor(numpy_helper.from_array(np.int64([value]), name), folder / f"input_{index}.pb")
    onnx.save_tensor(numpy_helper.from_array(np.int64([-1]), "y"), folder / "output_0.pb")
    return folder


def numbers(path, names):
    return {name: array.item() for name, array in read_tensors(path, names).items()}


@pytest.mark.parametrize(("stored", "expected"), [("ba", {"b": 1, "a": 2}), ("xy", {"a": 1, "b": 2})])
def test_onnx_tensors_go_by_name_or_else_by_position(stored, expected, tmp_path):
    folder = data_set(tmp_path / "test_data_set_0", *zip(stored, (1, 2), strict=True))
    assert numbers(folder, ["a", "b"]) == expected
    assert numbers(folder / "input_1.pb", ["a", "b"]).items() < expected.items()


def test_samples_come_in_numerical_order(tmp_path):
    for index in (10, 2, 1):
        data_set(tmp_path / f"test_data_set_{index}", ("", index))
    np.savez(tmp_path / "z.npz", x=[99])
    (tmp_path / "._z.npz").write_bytes(b"resource fork")
    (tmp_path / "model.onnx").write_bytes(b"model")
    assert [numbers(each, ["x"])["x"] for each in sample_paths(tmp_path)] == [1, 2, 10, 99]
    with pytest.raises(FormatError, match="several samples"):
        read_tensors(tmp_path, ["x"])


def test_folder_of_npy_files_is_one_sample(tmp_path):
    np.save(tmp_path / "a.npy", [1])
    np.save(tmp_path / "b.npy", [2])
    assert [numbers(each, ["a", "b"]) for each in sample_paths(tmp_path)] == [{"a": 1, "b": 2}]


def test_what_is_no_input_is_refused(tmp_path):
    folder = data_set(tmp_path / "set", ("b", 1), ("", 2))
    with pytest.raises(FormatError, match="several files for the input b"):
        read_tensors(folder, ["a", "b"])
    with pytest.raises(FormatError, match="expected output"):
        read_tensors(folder / "output_0.pb", ["a"])
    (folder / "input_0.pb").write_bytes(b"not a tensor")
    with pytest.raises(FormatError, match="not an ONNX tensor"):
        read_tensors(folder, ["a", "b"])


def test_bfloat16_is_saved_as_numbers(tmp_path):
    write_tensors(tmp_path / "y.npz", {"y": np.array([1.5], ml_dtypes.bfloat16)})
    assert numbers(tmp_path / "y.npz", ["y"]) == {"y": 1.5}
