"""Drives the review application's page in a real browser."""

import os
import shutil
from contextlib import suppress

import pytest
from selenium import webdriver
from selenium.common import TimeoutException
from selenium.webdriver import ActionChains
from selenium.webdriver.common.actions.action_builder import ActionBuilder
from selenium.webdriver.common.by import By
from selenium.webdriver.support.ui import WebDriverWait

TIMEOUT_S = 60
PAUSE_MS = 2000  # of a reviewer between two inputs
_BROWSERS = dict(
    chromium=(webdriver.Chrome, webdriver.ChromeOptions, webdriver.ChromeService, "chromedriver"),
    firefox=(webdriver.Firefox, webdriver.FirefoxOptions, webdriver.FirefoxService, "geckodriver"),
)
_EXECUTABLE_NAMES = dict(chromium=("chromium", "google-chrome"), firefox=("firefox-esr", "firefox"))
# The page's clock moves only when the test says so, which makes the time between two inputs exact and takes none.
_ADVANCE_CLOCK = """
if (!window.clockMs) {
  window.clockMs = performance.now();
  performance.now = () => window.clockMs;
  Object.defineProperty(Event.prototype, "timeStamp", { get: () => window.clockMs });
}
window.clockMs += arguments[0];"""
_WAIT_UNTIL_IDLE = """
const done = arguments[0], isLoading = () => document.getElementById("viewer-message").innerText.startsWith("Loading");
const check = idleFrameCount => idleFrameCount === 2 ? done() : requestAnimationFrame(() =>
  check(document.body.ariaBusy === "false" && !isLoading() ? idleFrameCount + 1 : 0));
check(0);"""
_BLOCK_REQUESTS = """
window.realFetch ??= fetch;
const isBlocked = url => arguments[0] && url.includes(arguments[0]);
window.fetch = (url, options) => isBlocked(url) ? Promise.reject(new TypeError()) : window.realFetch(url, options);"""
_GET_TEXT = """
const element = document.querySelector(arguments[0]);
return element?.checkVisibility() ? element.matches("input, textarea") ? element.value : element.innerText : "";"""


def start_browser(name):
    """Return a headless driver, or skip the test if the browser is not installed."""
    driver_class, options_class, service_class, driver_name = _BROWSERS[name]
    browser_path = next(filter(None, map(shutil.which, _EXECUTABLE_NAMES[name])), None)
    if not browser_path or not shutil.which(driver_name):
        pytest.skip(f"needs {name} and {driver_name} on PATH")
    options = options_class()
    options.binary_location = browser_path
    options.add_argument("--headless")
    if name == "chromium" and hasattr(os, "geteuid") and os.geteuid() == 0:
        options.add_argument("--no-sandbox")
    driver = driver_class(options=options, service=service_class(shutil.which(driver_name)))
    driver.set_window_size(1366, 800)
    driver.set_script_timeout(TIMEOUT_S)
    return driver


class ReviewPage:
    """Each input returns once the page has handled it. ``after_ms`` is the time since the previous input."""

    def __init__(self, driver):
        self.driver = driver

    def open_url(self, url):
        self.driver.get(url)
        self.wait_until_idle()

    def reload(self):
        self.driver.refresh()
        self.wait_until_idle()

    def block_requests(self, url_part):
        """Fail the requests whose URL contains ``url_part``. None lets all pass again."""
        self.driver.execute_script(_BLOCK_REQUESTS, url_part)

    def find_element(self, selector):
        return self.driver.find_element(By.CSS_SELECTOR, selector)

    def get_text(self, selector):
        """Return the visible text or the value of the first match, with plain spaces."""
        text = self.driver.execute_script(_GET_TEXT, selector)  # None in Firefox while a page unloads
        return " ".join((text or "").split())

    def wait_until(self, condition):
        WebDriverWait(self.driver, TIMEOUT_S, poll_frequency=0.02).until(lambda _: condition())

    def wait_for_text(self, selector, text):
        with suppress(TimeoutException):  # the failure below shows the actual text
            self.wait_until(lambda: text in self.get_text(selector))
            return
        pytest.fail(f"{selector} shows {self.get_text(selector)!r}, not {text!r}")

    def wait_until_idle(self):
        self.driver.execute_async_script(_WAIT_UNTIL_IDLE)

    def perform(self, action, after_ms=PAUSE_MS):
        self.driver.execute_script(_ADVANCE_CLOCK, after_ms)
        action()
        self.wait_until_idle()

    def press_keys(self, *sequences, after_ms=PAUSE_MS):
        """The keys within a sequence follow each other at once."""
        for keys in sequences:
            self.perform(ActionChains(self.driver).send_keys(keys).perform, after_ms)

    def click(self, selector, after_ms=PAUSE_MS):
        self.perform(self.find_element(selector).click, after_ms)

    def click_command(self, command, after_ms=PAUSE_MS):
        self.click(f"[data-command={command}]", after_ms)

    def get_transform(self, canvas="#viewer"):
        """Return the canvas's scale, and the position of the content's origin in it."""
        return [float(value) for value in self.find_element(canvas).get_attribute("data-transform").split(",")]

    def convert_to_viewport(self, points, canvas="#viewer"):
        (scale, left, top), rectangle = self.get_transform(canvas), self.find_element(canvas).rect
        return [(round(rectangle["x"] + left + x * scale), round(rectangle["y"] + top + y * scale)) for x, y in points]

    def drag_pointer(self, *points, canvas="#viewer"):
        """Press at the first point of the canvas's content, and release at the last. One point is a click."""
        actions, viewport_points = ActionBuilder(self.driver, duration=0), self.convert_to_viewport(points, canvas)
        actions.pointer_action.move_to_location(*viewport_points[0]).pointer_down()
        actions.pointer_action.move_to_location(*viewport_points[-1]).pointer_up()
        self.perform(actions.perform)

    def spread_fingers(self, center, start_offset, end_offset):
        actions = ActionBuilder(self.driver, duration=0)
        for direction in (-1, 1):
            finger = actions.add_pointer_input("touch", f"finger{direction}")
            finger.create_pointer_move(duration=0, x=center[0] + direction * start_offset, y=center[1])
            finger.create_pointer_down(button=0)
            finger.create_pointer_move(duration=0, x=center[0] + direction * end_offset, y=center[1])
            finger.create_pointer_up(0)
        self.perform(actions.perform)
