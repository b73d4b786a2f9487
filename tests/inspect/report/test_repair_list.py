"""The files that show a review's results."""

from pathlib import Path
from xml.etree import ElementTree

import cv2
import numpy as np
import pytest
from blobs import BROKEN_IMAGE, TWO_DEFECT_IMAGE, draw_blobs, save_image
from helpers import create_texture, read_tree, write_image
from reviewing import TOWER_LIST, read_csv, read_json

from insulator_inspect.io.images import decode_image
from insulator_inspect.io.partial_jpeg import decode_top_rows
from insulator_inspect.pipeline.thumbnails import compute_crop_window

COMMENT = '=HYPERLINK("x"), <img src=x>\nsecond line 绝缘子'


def test_repair_list_has_only_confirmed_defects_in_every_format(reviewer):
    reviewer.merge_boxes("a.jpg", "b.jpg")
    reviewer.confirm_box("d.jpg")
    reviewer.change_box("edit", "d.jpg", priority="high", comment=COMMENT)
    reviewer.export_report()
    columns = ("tower", "priority", "comment", "latitude", "observations", "unreviewed_at_tower", "tower.line")
    rows = read_csv("repairs.csv")
    assert [[row[column] for column in columns] for row in rows] == [
        ["T2", "high", f"'{COMMENT}", "45.01", "1", "1", "north"],
        ["T1", "", "", "45.0", "2", "0", "north"],
    ]
    feature = read_json("repairs.geojson")["features"][0]
    assert (feature["geometry"]["coordinates"], feature["properties"]["comment"]) == ([7, 45.01], COMMENT)
    placemark = ElementTree.parse("report/repairs.kml").find(".//{*}Placemark")
    assert placemark.findtext("{*}name") == f"T2 broken {rows[0]['defect_id']}"
    assert placemark.findtext(".//{*}Data[@name='comment']/{*}value") == COMMENT
    orders = Path("report/work_orders.html").read_text(encoding="utf-8")
    assert "45.010000, 7.000000" in orders and "1 unreviewed detection" in orders and "<img src=x>" not in orders
    assert [(row["state"], row["insulator"], row["number"]) for row in read_csv("defects.csv")][2:] == [
        ("confirmed", "1", "1"),
        ("unreviewed", "1", "2"),
    ]
    assert read_json("photos.geojson")["features"][3]["properties"]["unreviewed"] == 1


def test_crop_of_an_undone_box_is_deleted(reviewer):
    names = read_tree("report/pictures").keys()
    operation_id = reviewer.post_operation("draw", "c.jpg", label="broken", xyxy=[9, 9, 50, 50])["operation_id"]
    reviewer.export_report()
    assert len(read_tree("report/pictures")) == len(names) + 1
    reviewer.post_operation("undo", operation_id=operation_id)
    reviewer.export_report()
    assert read_tree("report/pictures").keys() == names


def test_towers_are_ranked_by_defects_and_coverage_is_printed(run_inspect, capsys):
    for index in range(5):
        save_image(Path(f"flight/{index}.jpg"), np.roll(BROKEN_IMAGE, 8 * index, axis=0), position=(45, 7))
    save_image(Path("flight/two.jpg"), TWO_DEFECT_IMAGE, position=(45.01, 7))
    Path("towers.csv").write_text(TOWER_LIST)
    run_inspect("--fast", "--towers", "towers.csv")
    towers = read_json("summary.json")["towers"]
    assert [(tower["name"], tower["unreviewed_defects"]) for tower in towers] == [("T2", 2), ("T1", 1), ("T3", 0)]
    assert "2 of 3 listed towers inspected.\nNot photographed (1): T3." in capsys.readouterr().out


@pytest.mark.parametrize("orientation", [1, 6])
def test_crops_are_cut_at_native_resolution(run_inspect, orientation):
    image = draw_blobs((2560, 1920), broken=[(800, 600, 880, 680)], flashover=[(1000, 1300, 1500, 1800)])
    image[::2] //= np.where(image[::2] == 60, 60, 1).astype(np.uint8)  # stripes that any reduction would average out
    save_image(Path("flight/a.jpg"), np.rot90(image, orientation == 6), orientation=orientation)
    small_box, large_box = run_inspect("--fast")["a.jpg"]["boxes"]
    left, top, right, bottom = map(int, small_box["crop_xyxy"])
    assert np.abs(cv2.imread(f"report/{small_box['crop']}").astype(int) - image[top:bottom, left:right]).mean() < 5
    assert cv2.imread(f"report/{large_box['crop']}").shape == (256, 256, 3) and large_box["crop_xyxy"][3] == 1920


@pytest.mark.parametrize("seed", range(6))
def test_top_rows_equal_those_of_the_whole_image(seed):
    rng = np.random.default_rng(seed)
    size_wh, reduction = tuple(rng.integers(100, 500, 2).tolist()), 2 ** (seed % 3)
    path, row_count = write_image(Path("a.jpg"), create_texture(seed, size_wh)), int(rng.integers(8, size_wh[1]))
    image, covered_wh = decode_top_rows(path, row_count, 1 / reduction)
    expected = decode_image(path, max(size_wh) / reduction)[0]
    assert row_count <= covered_wh[1] <= row_count + 32
    assert np.array_equal(image[: row_count // reduction], expected[: row_count // reduction])


@pytest.mark.parametrize("seed", range(3))
def test_crop_window_contains_its_box_and_lies_in_the_image(seed):
    rng = np.random.default_rng(seed)
    for _ in range(200):
        image_wh = rng.integers(1, 3000, 2)
        corners = np.sort(rng.uniform(0, image_wh, (2, 2)) ** rng.choice([0.5, 1]), axis=0)
        window = compute_crop_window(corners.ravel(), tuple(image_wh), 32).reshape(2, 2)
        assert (window[0] >= 0).all() and (window[1] <= image_wh).all()
        assert (window[0] <= corners[0]).all() and (window[1] >= corners[1]).all()
