import csv
import shutil
from collections import defaultdict
from pathlib import Path

import cv2
import numpy as np
import pytest
from helpers import create_texture, write_image
from scipy.sparse.csgraph import connected_components
from scipy.spatial.distance import pdist, squareform

from insulator_inspect.geometry.towers import convert_to_ecef_m
from insulator_inspect.structures.roles import assign_roles
from insulator_plugin.datasets.annotations.reading import read_annotations
from insulator_plugin.datasets.annotations.structures import AnnotationSet, BoxAnnotation, ImageAnnotation
from insulator_plugin.datasets.splits.assignment import assign_groups_stratified
from insulator_plugin.datasets.splits.grouping import find_groups
from insulator_plugin.datasets.splits.grouping.gps_clusters import find_gps_neighbors
from insulator_plugin.datasets.splits.grouping.roboflow import MAX_COPIES, find_roboflow_duplicates
from insulator_plugin.datasets.splits.leakage import find_leaked_images


def group_images(root, images, boxes=(), **options):
    records = [ImageAnnotation(write_image(root / f"{i}.jpg", p), p.shape[1::-1]) for i, p in enumerate(images)]
    for record, xyxy in zip(records, boxes, strict=False):
        record.boxes.append(BoxAnnotation("broken", xyxy, ""))
    return find_groups(AnnotationSet(root, "voc", ["broken"], records, []), {}, **options)


def test_near_duplicates_are_grouped(tmp_path):
    image = create_texture(0, (400, 300))
    copies = [np.rot90(mirror, turns) for mirror in (image, image[:, ::-1]) for turns in range(4)]
    copies += [cv2.resize(image, size) for size in ((120, 90), (416, 416))]
    copies += [cv2.imdecode(cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, 15])[1], 1)]
    copies += [(255 * (image / 255) ** 0.5).astype(np.uint8), (image * (0.9, 0.5, 0.7) + 20).astype(np.uint8)]
    groups = group_images(tmp_path, copies + [create_texture(seed) for seed in range(1, 30)])
    assert list(groups.duplicate_ids.values()) == [0] * len(copies) + list(range(1, 30))


def augment_image(image, rng):
    """Apply Roboflow's crop, rotation, exposure and flip together."""
    height, width = image.shape[:2]
    crop_fraction = rng.uniform(0, 0.3)
    left, top = rng.uniform(0, crop_fraction, 2) * (width, height)
    cropped = image[
        int(top) : int(top + height * (1 - crop_fraction)), int(left) : int(left + width * (1 - crop_fraction))
    ]
    rotation = cv2.getRotationMatrix2D((width / 2, height / 2), rng.uniform(-15, 15), 1)
    rotated = cv2.warpAffine(cv2.resize(cropped, (width, height)), rotation, (width, height))
    exposed = (rotated / 255) ** rng.uniform(0.6, 1.7) * rng.uniform(0.5, 1.3)
    return cv2.flip((255 * exposed.clip(0, 1)).astype(np.uint8), int(rng.integers(-1, 2)))


def test_augmented_copies_are_grouped_by_content(tmp_path):
    rng = np.random.default_rng(0)
    sources = [create_texture(seed, (320, 240)) for seed in range(10)]
    images = [image for source in sources for image in (source, augment_image(source, rng), augment_image(source, rng))]
    groups = group_images(tmp_path, [*images, np.zeros((240, 320, 3), np.uint8), create_texture(50, (900, 3))])
    assert list(groups.group_ids.values()) == [index // 3 for index in range(30)] + [10, 11]


def test_shared_overlay_or_padding_does_not_group_images(tmp_path):
    images = [create_texture(seed, (320, 240)) for seed in range(8)]
    for image in images[:4]:
        image[:70, :130] = create_texture(99, (130, 70))
    images[4:] = [np.pad(image[30:-30], ((70, 70), (0, 0), (0, 0))) for image in images[4:]]
    assert group_images(tmp_path, images).count == 8


def test_roboflow_copies_are_grouped_by_source_name():
    digest = "0123456789abcdef" * 2
    stems = [f"T1-2-_JPG_jpg.rf.{digest}", f"t1-2-_jpg.rf.{digest[::-1]}", f"T1-2-_jpg-rf-{digest}_jpg.rf.{digest}"]
    stems += [f"T1-20-_jpg.rf.{digest}", f"T1-2-_mp4-7_jpg.rf.{digest}", "DJI_0001", "DJI_0001", "a.rf.1", "a.rf.2"]
    stems += [f"image_jpg.rf.{index:032x}" for index in range(MAX_COPIES + 1)]
    assert list(find_roboflow_duplicates([Path(f"{stem}.jpg") for stem in stems])) == [(1, 0), (2, 0)]


def test_group_cache_is_invalidated_by_image_change(tmp_path):
    assert group_images(tmp_path, [create_texture(0), create_texture(0)]).count == 1
    assert group_images(tmp_path, [create_texture(0), create_texture(1)]).count == 2


def test_copy_move_matches_are_grouped(tmp_path):
    images, boxes = [], []
    for index, (defect, degrees, scale, mirror) in enumerate(
        [(1, 0, 1, 1), (1, 25, 1.2, 1), (1, -70, 1, -1), (2, 0, 1, 1)]
    ):
        transform = cv2.getRotationMatrix2D((45, 35), degrees, scale) + np.array([[0, 0, 60 + 30 * index], [0, 0, 100]])
        patch = np.ascontiguousarray(create_texture(defect, (90, 70))[:, ::mirror])
        background = create_texture(10 + index, (400, 300))
        images.append(cv2.warpAffine(patch, transform, (400, 300), background, borderMode=cv2.BORDER_TRANSPARENT))
        boxes.append((85 + 30 * index, 120, 125 + 30 * index, 150))
    assert list(group_images(tmp_path, images, boxes).group_ids.values()) == [0, 0, 0, 1]


def test_gps_neighbors_across_the_antimeridian():
    degrees_per_meter = 1 / 111_195
    positions = [
        (60, 179.99995),
        None,
        (60 + 9 * degrees_per_meter, -179.99995),
        (60 + 40 * degrees_per_meter, 180),
        None,
    ]
    assert {tuple(sorted(pair)) for pair in find_gps_neighbors(positions, 15) if pair[0] != pair[1]} == {(0, 2)}
    assert len(list(find_gps_neighbors([(1.0, 2.0)] * 3000, 15))) <= 3000


@pytest.mark.parametrize("seed", range(5))
def test_gps_neighbors_match_pairwise_distances(seed):
    rng = np.random.default_rng(seed)
    positions = [*map(tuple, rng.uniform(-60, 60, 2) + rng.uniform(0, 0.001, (80, 2)))]
    distances_m = squareform(pdist([convert_to_ecef_m(*position) for position in positions]))
    is_linked = np.eye(80, dtype=bool)
    for first, second in find_gps_neighbors(positions, 15):
        is_linked[first, second] = is_linked[second, first] = True
    assert distances_m[is_linked].max() < 16.5
    groups = connected_components(is_linked)[1]
    assert (groups[:, None] == groups)[distances_m < 13.5].all()


@pytest.mark.parametrize("seed", range(10))
def test_stratified_assignment_is_balanced_and_deterministic(seed):
    rng = np.random.default_rng(seed)
    counts = np.c_[rng.integers(1, 9, 200), rng.poisson(4, 200), 3 * (np.arange(200) < 20), np.arange(200) == 50]
    split_ratios = np.array([0.7, 0.15, 0.15])
    split_indices = assign_groups_stratified(counts, split_ratios, seed)
    actual_ratios = np.array([counts[split_indices == split].sum(0) for split in range(3)]) / counts.sum(0)
    assert np.abs(actual_ratios[:, :3] - split_ratios[:, None]).max() < 0.051
    assert split_indices[50] == 0  # the only group with the last class
    assert (assign_groups_stratified(counts, split_ratios, seed) == split_indices).all()
    assert (assign_groups_stratified(counts, split_ratios, seed + 1) != split_indices).any()
    assert sorted(assign_groups_stratified(counts[:3], split_ratios, seed)) == [0, 1, 2]


def read_csv_rows(path):
    with path.open() as file:
        return list(csv.DictReader(file))


def test_idd_is_grouped_without_its_file_names(real_data, tmp_path):
    rows = read_csv_rows(real_data / "idd/photos.csv")
    rows = [rows[i] for i in np.random.default_rng(0).permutation(len(rows))]
    for number, row in enumerate(rows):
        (tmp_path / row["split"]).mkdir(exist_ok=True)
        for kind, suffix in (("images", ".jpg"), ("labels", ".txt")):
            shutil.copyfile(
                real_data / "idd" / kind / row["split"] / (row["stem"] + suffix),
                tmp_path / row["split"] / f"{number}{suffix}",
            )
    (tmp_path / "data.yaml").write_text((real_data / "idd/data.yaml").read_text().replace("images/", ""))
    annotations = read_annotations(tmp_path)
    groups = find_groups(annotations, assign_roles(annotations.classes))
    groups_by_source, scenes_by_group = defaultdict(set), defaultdict(set)
    for name, group in groups.group_ids.items():
        row = rows[int(Path(name).stem)]
        groups_by_source[row["photo"]].add(group)
        scenes_by_group[group].add(row["scene"])
    assert max(map(len, groups_by_source.values())) == max(map(len, scenes_by_group.values())) == 1
    assert len(find_leaked_images(annotations, groups.duplicate_ids, "seen")) == 103
    assert not find_leaked_images(annotations, groups.group_ids, "test")


def test_cplid_has_exactly_its_six_strings(real_data):
    annotations = read_annotations(real_data / "cplid")
    group_ids, members, strings = (
        find_groups(annotations, assign_roles(annotations.classes)).group_ids,
        defaultdict(set),
        defaultdict(set),
    )
    for row in read_csv_rows(real_data / "cplid/photos.csv"):
        members[group_ids[row["file"]]].add(row["file"])
        if row["group"].startswith("string"):
            strings[row["group"]].add(row["file"])
    assert len(strings) == 6
    assert all(files in members.values() for files in strings.values())


def test_augmented_real_images_are_grouped_with_their_sources(real_data, tmp_path):
    rng = np.random.default_rng(0)
    rows = list(
        {row["scene"]: row for row in read_csv_rows(real_data / "idd/photos.csv") if row["split"] == "train"}.values()
    )
    sources = [cv2.imread(real_data / f"idd/images/train/{row['stem']}.jpg") for row in rows[:30]]
    images = [image for source in sources for image in (source, augment_image(source, rng))]
    assert list(group_images(tmp_path, images).group_ids.values()) == [index // 2 for index in range(60)]
