"""The whole loop in real browsers, against the real command."""

import os
import re
import shutil
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest
from blobs import BROKEN_XYXY
from helpers import HAS_TORCH, train_narrow
from reviewing import read_csv
from selenium import webdriver
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.common.actions.action_builder import ActionBuilder
from selenium.webdriver.common.actions.wheel_input import ScrollOrigin
from selenium.webdriver.common.by import By
from selenium.webdriver.support.ui import Select, WebDriverWait

from insulator_inspect.review.labels import read_reviewed_images

TIMEOUT_S = 60
COMMENT = "=cracked <b>disc</b>"
DRAWN_XYXY = (600, 340, 680, 420)
COUNT_COMPARED_IMAGES = "return [...document.querySelectorAll('#comparison img')].filter(i => i.naturalWidth).length"
BROWSERS = dict(
    chromium=(webdriver.Chrome, webdriver.ChromeOptions, webdriver.ChromeService, "chromedriver"),
    firefox=(webdriver.Firefox, webdriver.FirefoxOptions, webdriver.FirefoxService, "geckodriver"),
)
EXECUTABLE_NAMES = dict(chromium=("chromium", "google-chrome"), firefox=("firefox-esr", "firefox"))


class ReviewPage:
    def __init__(self, driver):
        self.driver = driver

    def find_element(self, selector):
        return self.driver.find_element(By.CSS_SELECTOR, selector)

    def wait_until(self, condition):
        WebDriverWait(self.driver, TIMEOUT_S, poll_frequency=0.02).until(lambda _: condition())

    def wait_for_text(self, selector, text):
        script = "return document.body.ariaBusy !== 'true' && document.querySelector(arguments[0]).innerText"
        self.wait_until(lambda: text in (self.driver.execute_script(script, selector) or ""))

    def press_keys(self, keys, expected_status=None):
        ActionChains(self.driver).send_keys(keys).perform()
        if expected_status:
            self.wait_for_text("#status", expected_status)

    def read_canvas(self, expression):
        """Evaluate an expression of ``canvas`` after the next frame has been drawn."""
        script = "const canvas = document.getElementById('viewer'), done = arguments[0];"
        script += f"requestAnimationFrame(() => requestAnimationFrame(() => done({expression})))"
        return self.driver.execute_async_script(script)

    def get_transform(self):
        return [float(value) for value in self.read_canvas("canvas.dataset.transform").split(",")]

    def convert_to_viewport(self, x, y):
        scale, left, top = self.get_transform()
        rectangle = self.find_element("#viewer").rect
        return round(rectangle["x"] + left + x * scale), round(rectangle["y"] + top + y * scale)

    def drag_pointer(self, start, end):
        actions = ActionBuilder(self.driver, duration=0)
        actions.pointer_action.move_to_location(*self.convert_to_viewport(*start)).pointer_down()
        actions.pointer_action.move_to_location(*self.convert_to_viewport(*end)).pointer_up()
        actions.perform()

    def spread_fingers(self, center, start_offset, end_offset):
        actions = ActionBuilder(self.driver, duration=0)
        for direction in (-1, 1):
            finger = actions.add_pointer_input("touch", f"finger{direction}")
            finger.create_pointer_move(duration=0, x=center[0] + direction * start_offset, y=center[1])
            finger.create_pointer_down(button=0)
            finger.create_pointer_move(duration=0, x=center[0] + direction * end_offset, y=center[1])
            finger.create_pointer_up(0)
        actions.perform()


@pytest.fixture(params=BROWSERS)
def page(request):
    driver_class, options_class, service_class, driver_name = BROWSERS[request.param]
    browser_path = next(filter(None, map(shutil.which, EXECUTABLE_NAMES[request.param])), None)
    if not browser_path or not shutil.which(driver_name):
        pytest.skip(f"needs {request.param} and {driver_name} on PATH")
    options = options_class()
    options.binary_location = browser_path
    options.add_argument("--headless")
    if request.param == "chromium" and hasattr(os, "geteuid") and os.geteuid() == 0:
        options.add_argument("--no-sandbox")
    with driver_class(options=options, service=service_class(shutil.which(driver_name))) as driver:
        driver.set_window_size(1366, 800)
        yield ReviewPage(driver)


@pytest.fixture
def start_server():
    """Return a function that runs insulator-review on a port, and returns the process and the port that it took."""
    with ExitStack() as stack:

        def start_process(port, *options):
            command = [sys.executable, "-m", "insulator_inspect.review", "report", "--no-browser", "--port", port]
            process = stack.enter_context(subprocess.Popen([*command, *options], stdout=subprocess.PIPE, text=True))
            stack.callback(process.kill)
            matches = (re.search(r"http://127\.0\.0\.1:(\d+)/", line) for line in process.stdout)
            return process, next(filter(None, matches))[1]

        yield start_process


def test_decide_draw_kill_restart_export_and_train(reviewer, page, start_server):
    process, port = start_server("0")
    page.driver.get(f"http://127.0.0.1:{port}/")
    page.wait_for_text("#position", "1 of 4")
    page.wait_until(lambda: page.read_canvas("canvas.dataset.sharpItem"))
    center_pixel = "[...canvas.getContext('2d').getImageData(canvas.width / 2, canvas.height / 2, 1, 1).data]"
    assert page.read_canvas(center_pixel) == pytest.approx([255, 60, 255, 255], abs=8)  # a defect on an insulator
    drawing = page.read_canvas("canvas.toDataURL()")
    page.press_keys("h")
    assert page.read_canvas("canvas.toDataURL()") != drawing
    page.press_keys("h")

    page.drag_pointer((430, 370), (450, 380))
    page.wait_for_text("#status", "Saved: box moved")
    page.press_keys("p", "Saved: priority high")
    page.press_keys(f"t{COMMENT}{Keys.ENTER}", "Saved: comment")
    page.press_keys("c", "Saved: broken confirmed")
    page.press_keys("x", "Saved: broken dismissed")
    page.wait_for_text("#position", "3 of 4")
    page.press_keys("u", "Undone: broken dismissed")
    page.wait_for_text("#matches", "D-")
    page.press_keys("m", "Saved: merged with a.jpg")
    page.press_keys("1", "Saved: flashover confirmed")

    process.kill()
    process.wait()
    page.press_keys("x", "Not saved")
    process, _ = start_server(port)
    page.driver.refresh()
    page.wait_for_text("#position", "1 of 1")
    page.press_keys("x", "End of the queue")

    Select(page.find_element("[name=view]")).select_by_value("images")
    page.wait_for_text("#position", "1 of 4")
    Select(page.find_element("[name=image_state]")).select_by_value("no_detection")
    page.wait_for_text("#caption", "c.jpg")
    fit_scale, center = page.get_transform()[0], page.convert_to_viewport(640, 380)
    ActionChains(page.driver).scroll_from_origin(ScrollOrigin.from_viewport(*center), 0, -120).perform()
    page.wait_until(lambda: page.get_transform()[0] > 1.1 * fit_scale)
    assert page.convert_to_viewport(640, 380) == pytest.approx(center, abs=2)
    page.drag_pointer((640, 380), (600, 380))
    assert page.convert_to_viewport(680, 380) == pytest.approx(center, abs=3)
    page.press_keys("d2")
    page.drag_pointer(DRAWN_XYXY[2:], DRAWN_XYXY[:2])
    page.wait_for_text("#status", "Saved: broken drawn")
    page.press_keys("f", "Saved: fully checked")
    scale = page.get_transform()[0]
    page.spread_fingers((center[0], center[1] + 150), 50, 100)
    assert page.get_transform()[0] == pytest.approx(2 * scale, rel=0.05)

    page.find_element("[data-command=showExports]").click()
    page.wait_for_text("#export-status", "3 open defects")
    assert [(row["tower"], row["label"], row["priority"], row["comment"]) for row in read_csv("repairs.csv")] == [
        ("T1", "broken", "high", f"'{COMMENT}"),
        ("T1", "broken", "", ""),
        ("T2", "flashover", "", ""),
    ]
    moved, _, drawn, _ = read_reviewed_images(Path("report"))
    assert moved.confirmed[0].xyxy == pytest.approx(
        [a + b for a, b in zip(BROKEN_XYXY, (20, 10) * 2, strict=True)], abs=4
    )
    assert drawn.is_fully_checked and drawn.confirmed[1].xyxy == pytest.approx(DRAWN_XYXY, abs=3)

    page.find_element("#exports button").click()
    page.press_keys("p", "Saved: priority high")
    process.terminate()
    assert process.wait(TIMEOUT_S) == 0 and read_csv("repairs.csv")[1]["priority"] == "high"
    page.driver.get(Path("report/report.html").resolve().as_uri())
    page.wait_for_text("#cards", COMMENT)
    page.driver.get(Path("report/work_orders.html").resolve().as_uri())
    page.wait_for_text(".comment", COMMENT)

    if HAS_TORCH:
        from insulator_plugin.engine.checkpoint import read_checkpoint

        assert train_narrow("--data", "report", "--work-dir", "run") == 0
        meta = read_checkpoint(Path("run/best.pth"))["meta"]
        assert meta["images_seen"] > 0 and {"broken", "flashover"} <= set(meta["dataset_meta"]["classes"])


@pytest.mark.parametrize("page", ["chromium"], indirect=True)
def test_link_settle_and_repair(inspect_visit, page, start_server):
    earlier = inspect_visit(2024, a=1)
    earlier.confirm_box("a.jpg")
    earlier.change_box("edit", "a.jpg", comment=COMMENT)
    inspect_visit(2025, "--previous", "r2024", b=1, c=1).change_box("edit", "a.jpg", priority="low")
    earlier.change_box("edit", "a.jpg", priority="high")
    shutil.move("r2025", "report")
    process, port = start_server("0", "--import", "r2024")
    page.driver.get(f"http://127.0.0.1:{port}/")
    page.wait_for_text("#show-questions", "1 question")
    for answer, expected_status in (("n", "Saved: not D-"), ("y", "Saved: same as D-")):
        page.press_keys("c")
        page.wait_until(lambda: page.find_element("#comparison").is_displayed())
        assert COMMENT in page.find_element("#compared-defects").text
        page.wait_until(lambda: page.driver.execute_script(COUNT_COMPARED_IMAGES) == 4)
        page.press_keys(answer, expected_status)

    page.find_element("#show-questions").click()
    page.wait_for_text("#position", "1 of 1")
    page.find_element("#conflicts button:last-child").click()
    page.wait_for_text("#status", "Saved: priority: high")
    page.find_element("#close-section summary").click()
    page.find_element("[name=note]").send_keys(f"new disc{Keys.ENTER}")
    page.wait_for_text("#closure", "new disc")
    process.terminate()
    assert process.wait(TIMEOUT_S) == 0
    assert [(row["status"], row["priority"], row["comment"]) for row in read_csv("register.csv")] == [
        ("repaired", "high", f"'{COMMENT}"),
        ("open", "", ""),
    ]
