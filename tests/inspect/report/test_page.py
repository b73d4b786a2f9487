"""report.html and work_orders.html in Chromium."""

import re
import shutil
from pathlib import Path

import pytest
from blobs import BROKEN_IMAGE, EMPTY_IMAGE, HEALTHY_IMAGE, TWO_DEFECT_IMAGE, save_image
from media import create_frames, encode_jpeg, list_packets, overwrite_bytes, write_video
from playwright.sync_api import expect, sync_playwright
from reviewing import TOWER_LIST

from insulator_inspect.review.cli import main as run_review
from insulator_inspect.store.opening import open_store
from insulator_inspect.store.schema import FileRecord
from insulator_inspect.structures.results import omit_keys

MARKUP_NAME = "<img src=x onerror=alert(1)> |* data *| <!--<script>.jpg"
MARKUP_TOWER = "</script><b>T2 /* data */"


@pytest.fixture(scope="module")
def browser():
    if not (path := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("needs chromium or google-chrome")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


@pytest.fixture
def page(browser):
    with browser.new_page(offline=True, viewport=dict(width=1366, height=650)) as page:
        errors = []
        page.on("pageerror", lambda error: errors.append(error))
        page.on("dialog", lambda dialog: errors.append(dialog))
        page.on("console", lambda message: message.type == "error" and errors.append(message.text))
        page.on("request", lambda request: request.url.startswith("file:") or errors.append(request.url))
        yield page
        assert not errors


@pytest.fixture
def results(run_inspect):
    save_image(Path("flight/a.jpg"), BROKEN_IMAGE, position=(45, 7))
    save_image(Path("flight", MARKUP_NAME), TWO_DEFECT_IMAGE, position=(45.01, 7))
    save_image(Path("flight/healthy.jpg"), HEALTHY_IMAGE, position=(45.03, 7))
    save_image(Path("flight/sky.jpg"), EMPTY_IMAGE)
    Path("flight/zero.jpg").touch()
    Path("towers.csv").write_text(f"tower,lat,lon\nT1,45,7\n{MARKUP_TOWER},45.01,7\nT3,45.02,7\nT4,45.03,7\n")
    return run_inspect("--fast", "--towers", "towers.csv", status=3)


def open_report(page, name="report.html"):
    page.goto(Path("report", name).resolve().as_uri())


def rewrite_report(results, **model_fields):
    with open_store(Path("report")) as store, store.open_transaction():
        flight = store.read_flight()
        flight.run["model"].update(model_fields)
        store.write_flight(flight)
        store.write_towers([])
        store.replace_files({result["path"]: FileRecord(result["content_id"]) for result in results})
        for result in results:
            file_result = store.begin_result(result["content_id"], {}, "")
            store.add_image(file_result, result)
            store.end_result(file_result)
    assert run_review(["report", "--export"]) == 0


def test_totals_follow_the_filters(page, results):
    open_report(page)
    names, totals = page.locator("#cards h3"), page.locator("#totals b")
    unreviewed_counts = page.locator("#towers td:nth-child(3)")
    expect(totals).to_have_text(["5", "2", "1", "1", "1"])
    expect(page.locator("#coverage")).to_contain_text("3 of 4 listed towers inspected. Not photographed (1): T3.")
    expect(page.locator("#unchecked")).to_contain_text("1 unreadable file and 1 image with no insulator seen")
    expect(page.locator("#towers button")).to_have_text([MARKUP_TOWER, "T1", "T4", "T3"])
    expect(unreviewed_counts).to_have_text(["2", "1", "0", "not photographed"])
    expect(names).to_have_text([MARKUP_NAME, "a.jpg"])
    widths = page.evaluate("Promise.all([...document.images].map(i => i.decode().then(() => i.naturalWidth)))")
    assert len(widths) == 5 and min(widths) > 0
    frame, box = (page.locator(f"#cards .enlarge {part}").last.bounding_box() for part in (".thumbnail", ".box.defect"))
    assert (box["x"] - frame["x"]) / frame["width"] == pytest.approx(400 / 1280, abs=0.01)
    assert (box["y"] - frame["y"]) / frame["height"] == pytest.approx(340 / 960, abs=0.01)

    page.get_by_label("broken").uncheck()
    for _ in range(2):  # before leaving the page, and after Back
        expect(names).to_have_text([MARKUP_NAME])
        expect(page.get_by_label("broken")).not_to_be_checked()
        expect(totals).to_have_text(["4", "1", "1", "1", "1", "1"])
        expect(page.locator("#subtitle")).to_contain_text("1 flashover, 0 broken")
        open_report(page, "work_orders.html")
        page.go_back()

    page.locator("#search").fill("zero")
    expect(page.locator("article.unreadable")).to_contain_text("Not inspected: empty")
    page.reload()
    page.get_by_text("Clear filters").click()
    page.get_by_role("button", name="Defect found").first.click()
    page.get_by_role("button", name="T4").click()
    expect(names).to_have_text(["healthy.jpg"])
    expect(page.get_by_role("button", name="T4")).to_be_focused()
    page.emulate_media(media="print")
    expect(page.locator("#filters")).to_be_hidden()
    expect(page.locator("#cards h2")).to_contain_text("T4 45.030000, 7.000000")
    expect(page.locator("#scope")).to_be_visible()


def test_enlarged_image_fits_the_screen_and_keeps_the_focus(page, results):
    open_report(page)
    page.locator(".enlarge").first.click()
    expect(page.locator("#viewer-image .box.defect .badge")).to_have_text(["1", "2"])
    expect(page.locator("dialog figcaption").last).to_have_text("2 flashover 0.60 unreviewed, insulator 1")
    for selector in ("#viewer-caption", "#viewer-image img", "dialog figcaption"):
        expect(page.locator(selector).first).to_be_in_viewport(ratio=0.99)
    page.keyboard.press("h")
    expect(page.locator("#viewer-image .box").first).to_be_hidden()
    page.locator("#viewer-next").click()
    expect(page.locator("dialog h3")).to_have_text("a.jpg")
    expect(page.locator("#viewer-next")).to_be_focused()
    page.keyboard.press("Escape")
    expect(page.locator(".enlarge").last).to_be_focused()
    page.set_viewport_size(dict(width=360, height=700))
    card_width = page.locator(".enlarge img").last.bounding_box()["width"]
    page.keyboard.press("Enter")
    assert page.locator("#viewer-image img").bounding_box()["width"] > card_width


def test_many_images_are_paged_and_filtered_by_their_displayed_score(page, results):
    template, healthy = (omit_keys(results[name], ["review"]) for name in ("a.jpg", "healthy.jpg"))
    template["boxes"][1]["score"] = 0.6951
    many = [template | dict(path=f"{n:04}.jpg", content_id=f"{n}", latitude=45 + n // 10 * 0.003) for n in range(3000)]
    rewrite_report([*many, healthy | dict(status="insulators_too_small")], limits="No polymer strings.")
    open_report(page)
    page.locator("#score").fill("0.7")
    expect(page.locator("#showing")).to_contain_text("Showing 1 to 48 of 3,000 images")
    expect(page.locator("#unchecked")).to_contain_text("1 image with insulators too small")
    expect(page.locator("#scope")).to_contain_text(re.compile("flashover, broken.*No polymer strings."))
    assert page.locator("*").count() < 3000
    page.locator("#next").click()
    expect(page.locator("#cards h3").first).to_have_text("0048.jpg")
    expect(page.locator("#showing")).to_be_focused()
    page.locator("#search").fill("2999.jpg")
    expect(page.locator("#cards h3")).to_have_text(["2999.jpg"])


def test_listed_towers_are_shown_without_any_position(page, run_inspect):
    save_image(Path("flight/a.jpg"), BROKEN_IMAGE)
    Path("towers.csv").write_text(TOWER_LIST)
    run_inspect("--fast", "--towers", "towers.csv")
    open_report(page)
    expect(page.locator("#coverage")).to_contain_text(re.compile("0 of 3 listed towers.*lack of a position: 1 image"))
    expect(page.locator("#towers td:nth-child(3)")).to_have_text(["not photographed"] * 3)


def test_review_is_shown_and_each_work_order_starts_a_page(page, reviewer):
    reviewer.confirm_box("a.jpg")
    reviewer.dismiss_box("b.jpg")
    reviewer.confirm_box("d.jpg")
    reviewer.export_report()
    open_report(page)
    expect(page.locator("#cards h3")).to_have_text(["d.jpg", "a.jpg"])
    expect(page.locator("#towers td:nth-child(2)")).to_have_text(["1", "1", "0"])
    page.get_by_label("dismissed").check()
    expect(page.locator("article", has_text="b.jpg")).to_contain_text("No defect found · 1 dismissed")
    page.get_by_role("link", name="Work orders").click()
    expect(page.locator("section")).to_have_count(2)
    assert len(re.findall(rb"/Type /Page\b", page.pdf())) == 2
    page.get_by_role("link", name="T1").click()
    assert len(re.findall(rb"/Type /Page\b", page.pdf())) == 1


def test_page_shows_what_was_not_inspected(page, results, run_inspect):
    gps = {1: "N", 2: (45.02, 0, 0), 3: "E", 4: (7, 0, 0)}
    thermal_image = encode_jpeg(None, gps, {36867: "2026:05:04 10:00:00"}, dict(ImageSource="InfraredCamera"))
    Path("flight/thermal.jpg").write_bytes(thermal_image)
    video = write_video(Path("flight/v.avi"), create_frames(10), "mjpeg")
    overwrite_bytes(video, list_packets(video)[5][1], bytes(list_packets(video)[5][2]))
    Path("flight/a.jpg").write_bytes(b"")
    run_inspect("--fast", "--min-score", 0.4, status=3)
    open_report(page)
    expect(page.locator("#unchecked")).to_contain_text("1 unreadable file, 1 damaged video span, 1 skipped file")
    expect(page.locator("#earlier")).to_contain_text("other options: 1 image.")
    expect(page.locator("#earlier")).to_contain_text("Damaged since inspection: 1 file")
    expect(page.locator("#towers tr", has_text="T3")).to_contain_text("no usable image")
    page.get_by_text("Clear filters").click()
    expect(page.locator("article.not_inspected")).to_contain_text("2026-05-04 10:00:00")
    expect(page.locator("article.unreadable h3").first).to_have_text("v.avi from 0:00.5 to 0:00.6")
