"""Relay's operators for object detectors, on boxes whose overlaps are easy to see."""

import numpy as np
import pytest

import workbench as wb

F = np.float32
# Class, score and corners. The first two overlap by 0.81, and the third lies over the second but has another class.
BOXES = F([[[0, 0.8, 1, 1, 10, 10], [0, 0.9, 0, 0, 10, 10], [1, 0.7, 0, 0, 10, 10], [0, 0.1, 20, 20, 30, 30]]])


def run(expr):
    return wb.run(expr, executor="interpreter")


@pytest.mark.parametrize(
    ("options", "kept"),
    [
        ({}, [1, 2]),
        ({"force_suppress": True}, [1]),
        ({"iou_threshold": 0.9}, [1, 0, 2]),
        ({"max_output_size": 1}, [1]),
        ({"top_k": 2}, [1]),
    ],
)
def test_suppression(options, kept):
    count, boxes, indices = wb.vision.get_valid_counts(BOXES, 0.5)
    found, total = run(wb.vision.non_max_suppression(boxes, count, indices, **options))
    assert (found.tolist(), total.tolist()) == ([kept + [-1] * (4 - len(kept))], [[len(kept)]])


def test_suppressed_boxes_leave_gaps_unless_they_are_moved():
    count, boxes, indices = wb.vision.get_valid_counts(BOXES, 0.5)
    for moved, scores in [(False, [0.9, -1, 0.7, -1]), (True, [0.9, 0.7, -1, -1])]:
        result = run(
            wb.vision.non_max_suppression(boxes, count, indices, return_indices=False, invalid_to_bottom=moved)
        )
        np.testing.assert_array_equal(result[0, :, 1], F(scores))


def test_suppression_of_every_class_agrees_with_onnxs():
    rng = np.random.default_rng(0)
    boxes, scores, limits = F(rng.uniform(0, 9, (2, 30, 4))), F(rng.uniform(0, 1, (2, 3, 30))), (5, 0.2, 0.3)
    onnxs = run(wb.image.suppress_boxes(boxes, scores, *limits))
    rows, [count] = run(wb.vision.all_class_non_max_suppression(boxes, scores, *limits))
    assert rows[:count].tolist() == onnxs.tolist()
    places, _, counts = run(wb.vision.all_class_non_max_suppression(boxes, scores, *limits, "tensorflow"))
    assert places[1, : counts[1]].tolist() == onnxs[onnxs[:, 0] == 1, 1:].tolist()


@pytest.mark.parametrize(("mode", "expected"), [("avg", [11, 13]), ("max", [16.5, 18.5])])
def test_roi_align_on_a_ramp(mode, expected):
    ramp = F(10 * np.arange(6)[:, None] + np.arange(6)).reshape(1, 6, 6, 1)
    pooled = wb.vision.roi_align(ramp, F([[0, 0, 0, 8, 4]]), (1, 2), 0.5, layout="NHWC", mode=mode)
    for each in (pooled, wb.transform.ExpandOperators()(pooled)):
        assert run(each).ravel().tolist() == expected
