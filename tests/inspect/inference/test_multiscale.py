from dataclasses import replace
from functools import partial

import blobs
import numpy as np
import pytest
from blobs import MODEL_INFO, draw_blobs

from insulator_inspect.inference.fusion import RegionDetections, fuse_detections
from insulator_inspect.inference.multiscale import MultiScaleDetector
from insulator_inspect.inference.postprocessing import build_result
from insulator_inspect.inference.slicing import Region, build_roi, slice_image
from insulator_inspect.io.lazy_image import LazyImage
from insulator_inspect.structures.box_ops import apply_nms, compute_iof, compute_iou
from insulator_inspect.structures.detections import Detections
from insulator_inspect.utils import parallel


def detect_boxes(image, mode, detect=blobs.detect_blobs):
    boxes = MultiScaleDetector(partial(map, detect), MODEL_INFO, mode)(LazyImage(image))
    return {name: boxes.xyxy[(boxes.labels == i) & (boxes.scores >= 0.4)] for i, name in enumerate(blobs.CLASSES)}


def assert_same_boxes(detections, expected, min_iou=0.75):
    assert len(detections) == len(expected)
    assert (compute_iou(np.array(expected, float), detections).max(1) >= min_iou).all()


@pytest.mark.parametrize("mode", ["closer", "tiles"])
@pytest.mark.parametrize("seed", range(4))
def test_adjacent_strings_stay_separate_and_a_small_defect_is_found(mode, seed):
    x, y = np.random.default_rng(seed).integers(0, (3000, 2400)).tolist()
    strings, defect = [(x, y, x + 900, y + 100), (x, y + 140, x + 900, y + 240)], (x + 200, y + 30, x + 224, y + 54)
    image = draw_blobs((4000, 2700), insulator=strings, broken=[defect])
    assert not len(detect_boxes(image, "fast")["broken"])
    detections = detect_boxes(image, mode)
    assert_same_boxes(detections["insulator"], strings)
    assert_same_boxes(detections["broken"], [defect])


def test_a_string_across_the_image_is_not_cut_by_tiles():
    string = (0, 1200, 3900, 1500)
    assert_same_boxes(detect_boxes(draw_blobs((4000, 2700), insulator=[string]), "tiles")["insulator"], [string], 0.95)


def test_tiles_find_insulators_that_are_themselves_tiny():
    string, defect = (2500, 1400, 2620, 1414), (2530, 1402, 2540, 1412)
    image = draw_blobs((5120, 2880), insulator=[string], broken=[defect])
    assert not len(detect_boxes(image, "closer")["insulator"])
    detections = detect_boxes(image, "tiles")
    assert_same_boxes(detections["insulator"], [string])
    assert_same_boxes(detections["broken"], [defect])


def test_only_insulator_rois_are_refined():
    shapes = []
    detect_boxes(
        draw_blobs(insulator=[(200, 300, 700, 380)]),
        "closer",
        lambda image: shapes.append(image.shape[:2]) or blobs.detect_blobs(image),
    )
    assert len(shapes) == 2
    assert np.prod(shapes[1]) < np.prod(shapes[0]) / 2


@pytest.mark.parametrize(("mode", "scale"), [("fast", 1), ("closer", 0.5), ("tiles", 0.5)])
def test_first_pass_is_reduced_only_if_rois_follow(mode, scale):
    shapes, string, defect = [], (400, 800, 1600, 1000), (700, 860, 780, 940)
    detector = MultiScaleDetector(
        partial(map, lambda image: shapes.append(image.shape[:2]) or blobs.detect_blobs(image)),
        replace(MODEL_INFO, first_pass_scale=0.5),
        mode,
    )
    detections = detector(LazyImage(draw_blobs((2000, 1500), insulator=[string], broken=[defect])))
    assert max(shapes[0]) == MODEL_INFO.image_size * scale
    assert_same_boxes(detections.xyxy[detections.scores >= 0.4], [string, defect])


@pytest.mark.parametrize(("length_px", "is_searched_again"), [(900, False), (150, True)])
def test_distant_insulator_beside_a_near_one_triggers_a_second_search(length_px, is_searched_again):
    shapes, strings = [], [(200, 300, 1400, 460), (1500, 1500, 1500 + length_px, 1540)]
    image = draw_blobs((3000, 2000), insulator=strings)
    detect_boxes(image, "closer", lambda pixels: shapes.append(pixels.shape[:2]) or blobs.detect_blobs(pixels))
    assert any(max(shape) == 2 * MODEL_INFO.image_size for shape in shapes) == is_searched_again


def test_rois_and_tiles_contain_a_box_and_stay_inside_the_image():
    rng = np.random.default_rng(0)
    for _ in range(200):
        image_wh, scale = tuple(rng.integers(20, 9000, 2).tolist()), rng.uniform(0.1, 1)
        corner = rng.uniform(0, 0.9, 2) * image_wh
        box = np.concatenate([corner, np.minimum(corner + rng.uniform(1, 159, 2) / scale, image_wh)])
        for regions in (slice_image(image_wh, scale, 640), [build_roi(box, scale, image_wh)]):
            xyxy = np.array([region.xyxy for region in regions])
            assert compute_iof(box[None], xyxy).max() == pytest.approx(1)
            assert (xyxy >= -1e-6).all() and (xyxy <= np.tile(image_wh, 2) + 1e-6).all()


def test_nms_equals_torchvision():
    torch = pytest.importorskip("torch")
    batched_nms = pytest.importorskip("torchvision.ops").batched_nms

    rng = np.random.default_rng(0)
    corners = rng.uniform(0, 100, (300, 2))
    boxes = Detections(
        np.hstack([corners, corners + rng.uniform(5, 60, (300, 2))]), rng.random(300), rng.integers(3, size=300)
    )
    assert (
        apply_nms(boxes, 0.5).scores
        == boxes.scores[batched_nms(*map(torch.tensor, (boxes.xyxy, boxes.scores, boxes.labels)), 0.5)]
    ).all()


def test_detections_support_len_indexing_and_sorting():
    detections = Detections(np.arange(12.0).reshape(3, 4), np.array([0.2, 0.9, 0.5]), np.array([0, 1, 2]))
    assert len(detections) == 3
    assert detections[1].xyxy.tolist() == [[4, 5, 6, 7]]
    assert detections[1:].labels.tolist() == detections[detections.scores > 0.3].labels.tolist() == [1, 2]
    assert detections.sort_by_score().labels.tolist() == [1, 2, 0]


def test_defect_is_assigned_to_the_nearest_string_axis():
    slanted, short = (0, 0, 1000, 1000), (450, 40, 550, 300)
    defects = [(480, 100, 520, 140), (700, 700, 740, 740), (1500, 0, 1540, 40)]
    boxes = Detections(
        np.array([slanted, short, *defects], float), np.array([0.9, 0.7, 0.6, 0.6, 0.6]), np.array([0, 0, 2, 2, 2])
    )
    assert [box["insulator"] for box in build_result(boxes, (2000, 1000), MODEL_INFO)["boxes"][2:]] == [1, 0, None]


def test_a_model_without_insulators_never_says_that_it_saw_none():
    info, nothing = (
        replace(MODEL_INFO, roles={**MODEL_INFO.roles, "insulator": "other"}),
        blobs.detect_blobs(blobs.EMPTY_IMAGE),
    )
    assert build_result(nothing, (9, 9), MODEL_INFO)["status"] == "no_insulator_seen"
    assert build_result(nothing, (9, 9), info)["status"] == "no_defect_found"


@pytest.mark.parametrize(("quota", "expected"), [("150000 100000", 2), ("max 100000", 64)])
def test_a_containers_quota_limits_the_cores(tmp_path, monkeypatch, quota, expected):
    (tmp_path / "cpu.max").write_text(quota + "\n")
    monkeypatch.setattr(parallel, "CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(parallel.os, "process_cpu_count", lambda: 64)
    assert parallel.get_cpu_count() == expected


def test_boxes_that_overlap_after_fusion_are_merged():
    frame = Region(np.array([0, 0, 640, 480.0]), 1)
    halves = Detections(
        np.array([[100, 100, 130, 130], [114, 100, 144, 130.0]]), np.array([0.3, 0.3]), np.array([2, 2])
    )
    middle = Detections(np.array([[107, 100, 137, 130.0]]), np.array([0.29]), np.array([2]))
    assert (
        len(
            fuse_detections(
                [RegionDetections(frame, halves), RegionDetections(frame, middle)], (640, 480), np.full(3, 30)
            ).scores
        )
        == 1
    )


def get_status(image, mode="closer", info=MODEL_INFO, detect=blobs.detect_blobs):
    detections = MultiScaleDetector(partial(map, detect), info, mode)(LazyImage(image))
    return build_result(detections[detections.scores >= 0.4], image.shape[1::-1], info, mode)["status"]


def test_defect_with_no_insulator_is_refined_and_does_not_flag_the_image():
    shapes = []

    def detect(image):
        shapes.append(image.shape)
        return blobs.detect_blobs(image)

    image = draw_blobs(insulator=[(100, 100, 900, 200)], broken=[(600, 700, 660, 760)])
    assert get_status(image, detect=detect) == "no_defect_found"
    assert len(shapes) == 3
    weighted = MultiScaleDetector(partial(map, detect), replace(MODEL_INFO, full_support_score=0.5), "closer")(
        LazyImage(image)
    )
    assert weighted.labels[weighted.scores > 0].tolist() == [0]


def test_second_look_finds_the_insulator_around_a_defect():
    strings, defect = [(100, 100, 3000, 400), (2000, 1500, 2400, 1528)], (2180, 1490, 2230, 1540)
    image = draw_blobs((4000, 2700), insulator=strings, broken=[defect])
    assert len(detect_boxes(image, "fast")["insulator"]) == 1
    assert get_status(image) == "defect"


@pytest.mark.parametrize(
    ("size_wh", "string", "mode", "expected"),
    [
        ((640, 480), (100, 100, 160, 112), "closer", "insulators_too_small"),
        ((4000, 2700), (100, 100, 500, 180), "closer", "no_defect_found"),
        ((4000, 2700), (100, 100, 500, 180), "fast", "insulators_too_small"),
        ((4000, 2700), (100, 100, 1000, 250), "fast", "insulators_too_small"),
        ((4000, 2700), (100, 100, 1600, 300), "fast", "no_defect_found"),
    ],
)
def test_insulators_too_small_to_judge_have_their_own_status(size_wh, string, mode, expected):
    assert get_status(draw_blobs(size_wh, insulator=[string]), mode) == expected


@pytest.mark.parametrize("insulator_role", ["insulator", "other"])
def test_default_mode_uses_the_detail_scale_with_or_without_an_insulator_class(insulator_role):
    roles, box_sizes = {**MODEL_INFO.roles, "insulator": insulator_role}, dict(insulator=300, flashover=3, broken=3)
    info = replace(MODEL_INFO, roles=roles, box_sizes=box_sizes)
    image = draw_blobs((4000, 2700), insulator=[(500, 500, 2400, 700)], broken=[(900, 580, 912, 592)])
    assert get_status(image, info=info) == "no_defect_found"
    assert get_status(image, info=replace(info, detail_scale=6)) == "defect"
    assert get_status(image, "fast", replace(info, detail_scale=6)) == "insulators_too_small"


def test_tiles_keep_what_only_the_full_frame_finds():
    def detect_only_in_full_frame(image):
        return blobs.detect_blobs(image if image.shape[1] == 640 else blobs.EMPTY_IMAGE)

    string = (1000, 1000, 1900, 1200)
    image = draw_blobs((4000, 2700), insulator=[(100, 100, 2600, 400), string])
    assert len(detect_boxes(image, "closer", detect_only_in_full_frame)["insulator"]) == 2
    assert len(detect_boxes(image, "tiles", detect_only_in_full_frame)["insulator"]) == 2


@pytest.mark.parametrize("mode", ["fast", "closer", "tiles"])
@pytest.mark.parametrize(("xyxy", "size_px"), [((200, 300, 1000, 460), 370), ((600, 700, 660, 760), 30)])
def test_standalone_defect_flags_an_image_with_no_insulator(mode, xyxy, size_px):
    info = replace(MODEL_INFO, box_sizes={**MODEL_INFO.box_sizes, "broken": size_px}, full_support_score=0.5)
    standalone_info = replace(info, standalone_defects=["broken"])
    assert get_status(draw_blobs(broken=[xyxy]), mode, info) == "no_insulator_seen"
    assert get_status(draw_blobs(broken=[xyxy]), mode, standalone_info) == "defect"
    assert get_status(draw_blobs(flashover=[(600, 700, 660, 760)]), mode, standalone_info) == "no_insulator_seen"


def test_defective_string_is_not_assigned_to_its_neighbor():
    info = replace(MODEL_INFO, box_sizes={**MODEL_INFO.box_sizes, "broken": 370}, standalone_defects=["broken"])
    boxes = Detections(np.array([[0, 0, 500, 500], [100, 0, 600, 500.0]]), np.array([0.9, 0.8]), np.array([0, 2]))
    defect = build_result(boxes, (640, 640), info)["boxes"][1]
    assert (defect["insulator"], defect["is_counted"]) == (None, True)
