"""Towers, views, zoom, progress and the end of the queue."""

from pathlib import Path

import pytest
from reviewing import Reviewer, write_flight
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.common.actions.wheel_input import ScrollOrigin

T2_POINT_M = (0, -1112)  # east and south of T1
LIST_SMALL_CONTROLS = """
for (const details of document.querySelectorAll("details")) details.open = true;
const selector = "button, summary, select, input, textarea, a";
const controls = [...document.querySelectorAll(selector)].filter(item => item.checkVisibility());
const isSmall = ({ width, height }) => Math.min(width, height) < 43.99;
return [controls.length, controls.filter(item => isSmall(item.getBoundingClientRect())).map(item => item.outerHTML)];"""
IS_ON_SCREEN = """
const { left, top, right, bottom } = document.querySelector(arguments[0]).getBoundingClientRect();
return left >= 0 && top >= 0 && right <= innerWidth && bottom <= innerHeight && right > left;"""


def test_end_offers_what_was_skipped_and_then_says_that_the_review_is_complete(page):
    page.press_keys(" ", "x", "x", "x")
    assert page.get_text("#end-title") == "1 detection still to review"
    assert page.get_text("#tabs [value=detections]") == "Detections 3 of 4"
    page.press_keys(" ")
    assert page.get_text("#position") == "1 of 1" and "a.jpg" in page.get_text("#caption")
    page.press_keys("c", " ")
    assert page.get_text("#end-title") == "The review is complete"
    page.reload()
    assert page.get_text("#end-title") == "The review is complete" and "1 open defect" in page.get_text("#end-counts")


def test_end_names_the_files_that_could_not_be_read(run_inspect, empty_cache, server, blank_page):
    write_flight()
    Path("flight/<b>cut.jpg").write_bytes(b"\xff\xd8")
    run_inspect("--fast", "--min-score", 0.85, status=3)
    blank_page.open_url(server.start())
    blank_page.wait_for_text("#uninspected-files", "<b>cut.jpg")
    assert blank_page.get_text("#end-title") == "Every detection is reviewed, but 1 file could not be inspected"


def test_end_names_the_towers_without_an_image(inspect_visit, server, blank_page):
    inspect_visit(2024, a=1).confirm_box("a.jpg")
    blank_page.open_url(server.start("r2024"))
    blank_page.wait_for_text("#end-coverage", "This flight has no inspected image of T2")
    assert "T1" not in blank_page.get_text("#end-coverage")


def test_tower_shows_what_is_left_and_leads_to_the_next(page):
    assert page.get_text("#tower-list") == "T1 2 left 0 of 3 images checked T2 2 left 0 of 1 image checked"
    page.click("#tower-list [value=T2]")
    page.wait_for_text("#tower-defects", "broken unreviewed flashover unreviewed")
    page.click("#tower-defects button:last-child")
    assert page.get_text("#position") == "2 of 2"
    page.press_keys("cp", Keys.LEFT, "x")
    page.wait_for_text("#tower-list [value=T2]", "T2 reviewed 1 open (1 high)")
    assert page.get_text("#end-title") == "Nothing is left to review at T2"
    page.press_keys(" ")
    assert page.get_text("#caption").startswith("T1") and page.get_text("#position") == "1 of 2"


def test_map_zooms_and_chooses_a_tower(page):
    page.press_keys("g", "x")
    scale = page.get_transform("#map")[0]
    page.click_command("zoomMapIn")
    assert page.get_transform("#map")[0] > 2 * scale
    page.click_command("fitMap")
    page.drag_pointer(T2_POINT_M, canvas="#map")
    assert page.get_text("#caption").startswith("T2") and "0 of 4" in page.get_text("#tabs [value=detections]")


def test_views_of_a_defect_are_side_by_side_and_one_can_be_split_off(inspected_flight, empty_cache, server, blank_page):
    Reviewer().merge_boxes("a.jpg", "b.jpg")
    blank_page.open_url(f"{server.start()}#view=register")
    blank_page.press_keys("v")
    assert blank_page.get_text("#gallery") == "a.jpg b.jpg"
    first, second = (blank_page.find_element(f"#gallery button:nth-child({number}) img") for number in (1, 2))
    blank_page.wait_until(lambda: first.get_property("naturalWidth") and second.get_property("naturalWidth"))
    assert first.rect["y"] == second.rect["y"] and first.rect["x"] < second.rect["x"]
    blank_page.click("#gallery button:last-child")
    blank_page.press_keys("s")
    assert blank_page.get_text("#status").startswith("Saved: split off broken 1 in b.jpg")
    assert Reviewer().get_box("a.jpg")["observation_count"] == 1


def test_buttons_wheel_and_pinch_zoom(page):
    for command, expected_scale in (("showActualSize", 1), ("zoomIn", 1.5), ("zoomOut", 1)):
        page.click_command(command)
        assert page.get_transform()[0] == pytest.approx(expected_scale)
    assert page.get_text("#zoom-level") == "100%"
    [point] = page.convert_to_viewport([(520, 420)])
    page.perform(ActionChains(page.driver).scroll_from_origin(ScrollOrigin.from_viewport(*point), 0, -120).perform)
    scale = page.get_transform()[0]
    assert scale > 1.1 and page.convert_to_viewport([(520, 420)])[0] == pytest.approx(point, abs=2)
    page.spread_fingers(point, 50, 100)
    assert page.get_transform()[0] == pytest.approx(2 * scale, rel=0.05)


def test_phone_and_tablet_have_large_targets_and_keep_the_progress_on_screen(page, request):
    send_command = page.driver.execute_cdp_cmd
    request.addfinalizer(lambda: send_command("Emulation.clearDeviceMetricsOverride", {}))
    request.addfinalizer(lambda: send_command("Emulation.setTouchEmulationEnabled", dict(enabled=False)))
    page.press_keys("c")
    send_command("Emulation.setTouchEmulationEnabled", dict(enabled=True))
    for width, height in ((390, 720), (740, 340), (768, 954), (1366, 900)):
        send_command(
            "Emulation.setDeviceMetricsOverride", dict(width=width, height=height, deviceScaleFactor=1, mobile=True)
        )
        page.wait_until_idle()
        control_count, small_controls = page.driver.execute_script(LIST_SMALL_CONTROLS)
        assert control_count > 40 and small_controls == []
        for selector in ("#tabs", "#status", "#draw-tool", "[data-command=showHelp]", "#actions"):
            assert page.driver.execute_script(IS_ON_SCREEN, selector), f"{selector} at {width} x {height}"


def test_earlier_defect_is_compared_before_going_on(inspect_visit, server, blank_page):
    inspect_visit(2024, a=1).confirm_box("a.jpg")
    inspect_visit(2025, "--previous", "r2024", b=1, c=1)
    blank_page.open_url(server.start("r2025"))
    blank_page.press_keys(f"ctnot yet{Keys.ENTER}", " ")
    assert "not yet" in blank_page.get_text("#compared-defects") and "a.jpg" in blank_page.get_text("#compared-defects")
    blank_page.press_keys("n", "c", " ", "y")
    assert blank_page.get_text("#end-title") == "The review is complete"
    defect_ids = [server.reviewer.get_box(name)["defect_id"] for name in ("a.jpg", "b.jpg", "c.jpg")]
    assert defect_ids[0] == defect_ids[2] != defect_ids[1]


def test_conflict_is_settled_and_the_repair_recorded(inspect_visit, server, blank_page):
    earlier = inspect_visit(2024, a=1)
    earlier.confirm_box("a.jpg")
    inspect_visit(2025, "--previous", "r2024", b=2).change_box("edit", "a.jpg", priority="low")
    earlier.change_box("edit", "a.jpg", priority="high")
    inspect_visit(2025, "--previous", "r2024", b=2)
    blank_page.open_url(server.start("r2025"))
    assert blank_page.get_text("#tabs [value=questions]") == "Questions 1 open"
    blank_page.click("#tabs [value=questions]")
    assert blank_page.get_text("#known-defect") == "Open since the flight flight2024"
    blank_page.click("#conflicts button:first-of-type")
    blank_page.click("#close-section summary")
    blank_page.click("[name=note]")
    blank_page.press_keys(f"new disc{Keys.ENTER}")
    box = server.reviewer.get_box("a.jpg")
    assert (box["status"], box["priority"]) == ("repaired", "low") and "new disc" in blank_page.get_text("#closure")
