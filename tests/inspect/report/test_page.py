"""report.html and work_orders.html in Chromium."""

import csv
import io
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from blobs import BROKEN_IMAGE, EMPTY_IMAGE, save_image
from media import create_frames, encode_jpeg, list_packets, overwrite_bytes, write_video
from playwright.sync_api import expect, sync_playwright
from reviewing import TOWER_LIST, Reviewer, read_csv, read_json

from benchmarks.reports import RUN, fill_store
from insulator_inspect.io.content_id import hash_values
from insulator_inspect.io.lazy_image import LazyImage
from insulator_inspect.io.source_locator import SourceLocator
from insulator_inspect.pipeline.output_files import write_thumbnails
from insulator_inspect.pipeline.thumbnails import encode_thumbnails
from insulator_inspect.report.writing import write_report
from insulator_inspect.store.opening import open_store
from insulator_inspect.store.schema import FileRecord
from insulator_inspect.structures.towers import Tower

MARKUP_NAME = "<img src=x onerror=alert(1)> |* data *| <!--<script>.jpg"
MARKUP_TOWER = "</script><b>T2 /* data */ /* defect rows */"
TOWERS = [Tower(f"T{number}", 45 + number / 100, 7) for number in (1, 2, 3)]
LAPTOP_VIEWPORT = dict(width=1366, height=650)
# Returns the distances of the plot's red pixels from its top, in tenths of its height.
FIND_RED_TENTHS = """canvas => {
  const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height), tenths = new Set();
  for (let i = 0; i < data.length; i += 4)
    if (data[i] > 150 && data[i + 1] < 60) tenths.add(Math.round(10 * i / data.length));
  return [...tenths];
}"""


@pytest.fixture(scope="module")
def shared_page():
    if not (path := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("needs chromium or google-chrome")
    with sync_playwright() as playwright:
        page, errors = playwright.chromium.launch(executable_path=path).new_page(offline=True), []
        page.on("pageerror", lambda error: errors.append(error))
        page.on("dialog", lambda dialog: errors.append(dialog))
        page.on("console", lambda message: message.type == "error" and errors.append(message.text))
        page.on("request", lambda request: request.url.startswith(("file:", "blob:")) or errors.append(request.url))
        yield page, errors


@pytest.fixture
def page(shared_page, empty_cache):
    """A laptop's tab, in which a test must cause no error, dialog or network request."""
    page, errors = shared_page
    page.set_viewport_size(LAPTOP_VIEWPORT)
    page.emulate_media(media="null")
    errors.clear()
    yield page
    assert not errors


def create_image(name, tower, *scores, label="broken"):
    """Return the name and the result of an image at ``tower``, which may be None, with a defect for each score."""
    boxes = [dict(label="insulator", role="insulator", score=0.99, xyxy=[10, 30, 150, 70])]
    for index, score in enumerate(scores):
        xyxy = [20 + 40 * index, 40, 40 + 40 * index, 60]
        boxes.append(dict(label=label, role="defect", score=score, xyxy=xyxy, insulator=0))
    result = dict(status="defect" if scores else "no_defect_found", width=160, height=90, boxes=boxes)
    return name, result | (dict(latitude=tower.latitude, longitude=tower.longitude) if tower else {})


def generate_report(*images, towers=TOWERS):
    with open_store(Path("report"), RUN) as store:
        files, thumbnails = [], {}
        for name, result in images:
            result, data = encode_thumbnails(LazyImage(np.zeros((90, 160, 3), np.uint8)), result, f"{hash_values()}-0")
            thumbnails |= data
            files.append((name, FileRecord(hash_values(name)), [result]))
        write_thumbnails(store, thumbnails)
        fill_store(store, "flight", files, towers)
        write_report(store, SourceLocator(store.directory, "flight"))


def confirm_defect(name, **fields):
    reviewer = Reviewer()
    reviewer.confirm_box(name)
    reviewer.change_box("edit", name, **fields)
    reviewer.export_report()


def open_report(page, name="report.html"):
    page.goto(Path("report", name).resolve().as_uri())


def read_tower_table(page):
    script = "rows => rows.map(row => [...row.cells].map(cell => cell.textContent.trim()))"
    return page.locator("#towers tr").evaluate_all(script)


def download_list(page):
    with page.expect_download() as download:
        page.locator("#download").click()
    return download.value.path().read_bytes()


def start_menu_print(page):
    """Do what a browser does for the Print item of its menu."""
    page.evaluate("dispatchEvent(new Event('beforeprint'))")
    page.emulate_media(media="print")


def test_names_stay_text_and_boxes_lie_on_their_defects(page):
    tower = TOWERS[0]._replace(name=MARKUP_TOWER)
    generate_report(create_image(MARKUP_NAME, tower, 0.8), towers=[tower])
    open_report(page)
    expect(page.locator("#cards h3")).to_have_text([MARKUP_NAME])
    expect(page.locator("#towers button")).to_have_text([MARKUP_TOWER])
    assert page.evaluate("Promise.all([...document.images].map(i => i.decode().then(() => i.naturalWidth)))")[0] > 0
    frame, box = (page.locator(f".overview {part}").bounding_box() for part in (".thumbnail", ".box.defect"))
    assert (box["x"] - frame["x"]) / frame["width"] == pytest.approx(20 / 160, abs=0.01)
    assert (box["y"] - frame["y"]) / frame["height"] == pytest.approx(40 / 90, abs=0.01)


def test_class_filter_changes_the_totals_and_survives_a_reload(page):
    flashover_image = create_image("b.jpg", TOWERS[1], 0.8, label="flashover")
    generate_report(create_image("a.jpg", TOWERS[0], 0.8), flashover_image, create_image("c.jpg", TOWERS[2]))
    open_report(page)
    expect(page.locator("#totals b")).to_have_text(["3", "2", "1"])
    page.get_by_label("broken").uncheck()
    page.reload()
    expect(page.locator("#cards h3")).to_have_text(["b.jpg"])
    expect(page.locator("#totals button").last).to_have_text("1Defect hidden by filters")
    expect(page.locator("#totals b")).to_have_text(["2", "1", "1", "1"])


def test_crops_leave_the_enlarged_image_whole_on_any_screen(page):
    generate_report(create_image("a.jpg", TOWERS[0], 0.9, 0.8, 0.7))
    open_report(page)
    page.get_by_label("Enlarge a.jpg").click()
    for width, height in ((390, 720), (768, 954), (740, 340), (1366, 650)):
        page.set_viewport_size(dict(width=width, height=height))
        expect(page.locator("#viewer-image img")).to_be_in_viewport(ratio=0.99)
        image, crops = (page.locator(selector).bounding_box() for selector in ("#viewer-image img", "#viewer-crops"))
        assert image["x"] + image["width"] <= crops["x"] or image["y"] + image["height"] <= crops["y"]
        assert image["width"] > width / 2


def test_crop_is_enlarged(page):
    generate_report(create_image("a.jpg", TOWERS[0], 0.9, 0.8))
    open_report(page)
    crop, enlarged_image = page.locator("#cards figure img").last, page.locator("#viewer-image img")
    crop.click()
    expect(enlarged_image).to_have_attribute("src", crop.get_attribute("src"))
    assert enlarged_image.bounding_box()["width"] > 3 * crop.bounding_box()["width"]
    page.get_by_label("Enlarge the whole image").click()
    expect(page.locator("#viewer-image .box.defect .badge")).to_have_text(["2", "1"])
    page.keyboard.press("h")
    expect(page.locator("#viewer-image .box").first).to_be_hidden()


def test_back_closes_the_enlarged_image_and_focuses_its_card(page):
    generate_report(create_image("a.jpg", TOWERS[0], 0.9), create_image("b.jpg", TOWERS[0], 0.8))
    open_report(page)
    page.get_by_label("Enlarge a.jpg").click()
    page.keyboard.press("ArrowRight")
    expect(page.locator("dialog h3")).to_have_text("b.jpg")
    page.go_back()
    expect(page.locator("dialog")).to_be_hidden()
    expect(page.get_by_label("Enlarge b.jpg")).to_be_focused()


def test_closing_the_enlarged_image_leaves_no_history_entry(page):
    generate_report(create_image("a.jpg", TOWERS[0], 0.9))
    open_report(page, "work_orders.html")
    open_report(page)
    page.get_by_label("Enlarge a.jpg").click()
    with page.expect_event("framenavigated"):
        page.keyboard.press("Escape")
    page.go_back()
    assert page.url.endswith("work_orders.html")


def test_score_filter_agrees_with_defects_csv(page):
    generate_report(create_image("a.jpg", TOWERS[0], 0.5, 0.45, 0.4499), create_image("b.jpg", TOWERS[1], 0.446))
    open_report(page)
    expect(page.locator("#cards figcaption").nth(2)).to_contain_text("broken 0.44")
    page.locator("#score").fill("0.45")
    expected_rows = [row for row in read_csv("defects.csv") if float(row["confidence"]) >= 0.45]
    expect(page.locator("#showing")).to_contain_text("1 image, with 2 defect boxes")
    assert list(csv.DictReader(io.StringIO(download_list(page).decode("utf-8-sig")))) == expected_rows


def test_unfiltered_download_is_defects_csv(page):
    tower = TOWERS[0]._replace(name="=1+1", attributes=(("note", 'Süd,\n"upper"'),))
    generate_report(create_image("@a.jpg", tower, 0.3), create_image("b.jpg", tower, 0.9, 0.8), towers=[tower])
    open_report(page)
    data = download_list(page)
    assert data == Path("report/defects.csv").read_bytes() and b"'@a.jpg,,,'=1+1" in data


def test_score_filter_never_hides_a_confirmed_defect(page):
    generate_report(create_image("a.jpg", TOWERS[0], 0.2), create_image("b.jpg", TOWERS[1], 0.9))
    confirm_defect("a.jpg")
    open_report(page)
    page.locator("#score").fill("1")
    expect(page.locator("#cards h3")).to_have_text(["a.jpg"])
    assert read_tower_table(page)[0][:3] == ["T1", "0", "1"]


def test_tower_counts_and_order_follow_the_score_filter(page):
    views = create_image("a.jpg", TOWERS[0], 0.6, 0.3, 0.3), create_image("b.jpg", TOWERS[0], 0.7, 0.2)
    generate_report(*views, create_image("c.jpg", TOWERS[1], 0.6, 0.5))
    open_report(page)
    expected_counts = [
        [tower["name"], str(tower["unreviewed_defects"])] for tower in read_json("summary.json")["towers"]
    ]
    assert [[row[0], row[3]] for row in read_tower_table(page)][:2] == expected_counts[:2] == [["T1", "3"], ["T2", "2"]]
    page.locator("#score").fill("0.5")
    assert read_tower_table(page)[:2] == [["T2", "0", "0", "2", "0.60", "1"], ["T1", "0", "0", "1", "0.70", "2"]]
    expect(page.locator("#cards h3")).to_have_text(["c.jpg", "b.jpg", "a.jpg"])


@pytest.mark.parametrize(("selector", "value"), [("#score", "0.5"), ("#search", "b.jpg")])
def test_tower_without_a_match_loses_its_rank_and_its_color(page, selector, value):
    generate_report(create_image("a.jpg", TOWERS[0], 0.3, 0.3), create_image("b.jpg", TOWERS[1], 0.9))
    open_report(page)
    assert page.locator("#plot").evaluate(FIND_RED_TENTHS) == [1, 9] and read_tower_table(page)[0][0] == "T1"
    page.locator(selector).fill(value)
    assert page.locator("#plot").evaluate(FIND_RED_TENTHS) == [1] and read_tower_table(page)[0][0] == "T2"


def test_table_shows_the_high_priority_that_ranks_a_tower_first(page):
    generate_report(create_image("a.jpg", TOWERS[0], 0.9, 0.8), create_image("b.jpg", TOWERS[1], 0.3))
    confirm_defect("a.jpg")
    confirm_defect("b.jpg", priority="high")
    open_report(page)
    expect(page.locator("#locations th").nth(1)).to_have_text("High priority")
    assert [row[:4] for row in read_tower_table(page)[:2]] == [["T2", "1", "1", "0"], ["T1", "0", "1", "1"]]


def test_defects_without_a_position_have_a_row(page):
    generate_report(create_image("a.jpg", TOWERS[0], 0.9), create_image("b.jpg", None, 0.8, 0.7))
    confirm_defect("b.jpg")
    open_report(page)
    assert read_tower_table(page)[0] == ["No position", "0", "1", "1", "0.70", "1"]
    page.get_by_role("button", name="No position").click()
    expect(page.locator("#cards h3")).to_have_text(["b.jpg"])
    expect(page.get_by_role("button", name="No position")).to_be_focused()


def test_distant_image_does_not_collapse_the_plot(page):
    images = (create_image(f"{tower.name}.jpg", tower, 0.9) for tower in [*TOWERS, Tower("far", 54, 7)])
    generate_report(*images)
    open_report(page)
    plot = page.locator("#plot")
    assert plot.evaluate(FIND_RED_TENTHS) == [0, 1, 5, 9]  # a marker at the top edge, and the three towers
    expect(page.locator("#legend")).to_contain_text("1 image far outside the plot")
    plot.click(position=dict(x=plot.bounding_box()["width"] / 2, y=9))
    expect(page.locator("#cards h3")).to_have_text(["far.jpg"])
    expect(page.locator("#legend")).to_contain_text("3 images far outside the plot")


def test_print_of_a_tower_has_only_its_own_figures(page):
    images = [create_image(f"{index}.jpg", TOWERS[0], 0.9, 0.8) for index in range(7)]
    generate_report(*images, create_image("b.jpg", TOWERS[1], 0.9))
    open_report(page)
    page.get_by_role("button", name="T2").click()
    start_menu_print(page)
    text = page.locator("body").inner_text()
    assert "T2 45.020000, 7.000000" in text and "Review: 0 open defects, 1 unreviewed detection." in text
    assert not re.search("T1|T3|8 files|15 unreviewed|Coverage", text)


def test_print_from_the_menu_has_every_tower_and_image(page):
    towers = [Tower(f"T{index}", 45 + index / 100, 7) for index in range(234)]
    generate_report(*(create_image(f"{tower.name}.jpg", tower) for tower in towers[:57]), towers=towers)
    open_report(page)
    start_menu_print(page)
    assert (page.locator("#towers tr").count(), page.locator("article").count()) == (234, 57)
    page.evaluate("dispatchEvent(new Event('afterprint'))")
    assert (page.locator("#towers tr").count(), page.locator("article").count()) == (200, 48)


def test_print_says_what_it_leaves_out(page):
    towers = [Tower(f"T{index}", 45 + index / 100, 7) for index in range(2001)]
    generate_report(create_image("a.jpg", towers[0], 0.9), create_image("b.jpg", towers[0]), towers=towers)
    open_report(page)
    page.evaluate("dispatchEvent(new Event('beforeprint'))")
    expect(page.locator("#printed-limit")).to_contain_text("only the first 2,000 of 2,001 towers")
    expect(page.locator("#printed-filters")).to_have_text("Filters: Defect found.")


def test_images_are_paged(page):
    generate_report(*(create_image(f"{index:02}.jpg", TOWERS[0]) for index in range(50)))
    open_report(page)
    page.locator("#next").click()
    expect(page.locator("#cards h3")).to_have_text(["48.jpg", "49.jpg"])
    expect(page.locator("#showing")).to_contain_text("Showing 49 to 50 of 50 images")
    expect(page.locator("#showing")).to_be_focused()


def test_listed_towers_are_shown_without_any_position(page):
    generate_report(create_image("a.jpg", None, 0.9))
    open_report(page)
    expect(page.locator("#coverage")).to_contain_text(re.compile("0 of 3 listed towers.*lack of a position: 1 image"))
    assert [row[3] for row in read_tower_table(page)] == ["1", *["not photographed"] * 3]


def test_dismissed_boxes_are_shown_on_request(page):
    generate_report(create_image("a.jpg", TOWERS[0], 0.9), create_image("b.jpg", TOWERS[0], 0.9))
    reviewer = Reviewer()
    reviewer.dismiss_box("b.jpg")
    reviewer.export_report()
    open_report(page)
    expect(page.locator("#cards h3")).to_have_text(["a.jpg"])
    page.get_by_label("dismissed").check()
    expect(page.locator("article", has_text="b.jpg").locator("figcaption")).to_contain_text("dismissed")


def test_changes_follow_the_selected_tower(page, inspect_visit):
    inspect_visit(2024, a=1).confirm_box("a.jpg")
    inspect_visit(2025, "--previous", "r2024", b=2)
    page.goto(Path("r2025/report.html").resolve().as_uri())
    expect(page.locator("#changes tr")).to_have_count(2)
    page.get_by_role("button", name="T1").click()
    expect(page.locator("#changes td:nth-child(2)")).to_have_text(["Not photographed this time"])
    expect(page.locator("#changes-count")).to_have_text("1 of 1 row shown.")


def test_each_work_order_starts_a_page(page):
    generate_report(create_image("a.jpg", TOWERS[0], 0.9), create_image("b.jpg", TOWERS[1], 0.9))
    confirm_defect("a.jpg")
    confirm_defect("b.jpg")
    open_report(page)
    page.get_by_role("link", name="Work orders").click()
    expect(page.locator("section")).to_have_count(2)
    assert len(re.findall(rb"/Type /Page\b", page.pdf())) == 2
    page.get_by_role("link", name="T1").click()
    expect(page.locator("section:visible")).to_have_count(1)


def test_page_shows_what_was_not_inspected(page, run_inspect):
    save_image(Path("flight/a.jpg"), BROKEN_IMAGE[::2, ::2], position=(45, 7))
    save_image(Path("flight/sky.jpg"), EMPTY_IMAGE[::2, ::2])
    Path("towers.csv").write_text(TOWER_LIST)
    run_inspect("--fast", "--towers", "towers.csv")
    gps = {1: "N", 2: (45.02, 0, 0), 3: "E", 4: (7, 0, 0)}
    thermal_image = encode_jpeg(None, gps, {36867: "2026:05:04 10:00:00"}, dict(ImageSource="InfraredCamera"))
    Path("flight/thermal.jpg").write_bytes(thermal_image)
    video = write_video(Path("flight/v.avi"), create_frames(10), "mjpeg")
    overwrite_bytes(video, list_packets(video)[5][1], bytes(list_packets(video)[5][2]))
    for name in ("a.jpg", "zero.jpg"):
        Path("flight", name).write_bytes(b"")
    run_inspect("--fast", "--min-score", 0.4, status=3)
    open_report(page)
    expected_text = "1 unreadable file, 1 damaged video span, 1 skipped file and .* with no insulator seen"
    expect(page.locator("#unchecked")).to_contain_text(re.compile(expected_text))
    expect(page.locator("#earlier")).to_contain_text(re.compile("other options: 1 image.*since inspection: 1 file"))
    expect(page.locator("#scope")).to_contain_text("looks only for: flashover, broken")
    expect(page.locator("#towers tr", has_text="T3")).to_contain_text("no usable image1 (1 not judged)")
    page.get_by_text("Clear filters").click()
    expect(page.locator("article.not_inspected")).to_contain_text("2026-05-04 10:00:00")
    expect(page.locator("article.unreadable h3")).to_have_text(["v.avi from 0:00.5 to 0:00.6", "zero.jpg"])
