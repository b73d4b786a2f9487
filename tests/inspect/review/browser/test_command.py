"""The real command in each browser."""

import os
import re
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest
from review_page import TIMEOUT_S, ReviewPage, start_browser
from reviewing import read_csv
from selenium.webdriver import Keys

COMMENT = "=cracked <b>disc</b>"
READ_CENTER_PIXEL = "return [...viewer.getContext('2d').getImageData(viewer.width / 2, viewer.height / 2, 1, 1).data]"


@pytest.fixture(params=["chromium", "firefox"])
def any_page(request):
    if request.param == "chromium":
        yield request.getfixturevalue("blank_page")
    else:
        with start_browser(request.param) as driver:
            yield ReviewPage(driver)


@pytest.fixture
def start_command(tmp_path):
    """Return a function that runs insulator-review, and returns the process, its URL and the browser's argument."""
    environment = dict(os.environ, BROWSER="echo %s", XDG_STATE_HOME=str(tmp_path / "state"), TMPDIR=str(tmp_path))
    with ExitStack() as stack:

        def start_process(port):
            command = [sys.executable, "-m", "insulator_inspect.review", "report", "--port", port]
            process = stack.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment))
            stack.callback(process.kill)
            return process, re.search(r"http://\S+", process.stdout.readline())[0], process.stdout.readline().strip()

        yield start_process


def test_review_survives_a_kill_and_is_exported_at_the_end(inspected_flight, empty_cache, any_page, start_command):
    process, url, browser_argument = start_command("0")
    port, token = re.fullmatch(r"http://127\.0\.0\.1:(\d+)/(\w{32})/", url).groups()
    assert token not in browser_argument and Path.from_uri(browser_argument).parent.stat().st_mode & 0o077 == 0
    any_page.driver.get(browser_argument)
    any_page.wait_for_text("#position", "1 of 4")
    any_page.wait_until_idle()
    assert any_page.driver.execute_script(READ_CENTER_PIXEL) == pytest.approx([255, 60, 255, 255], abs=8)
    any_page.click_command("dismissBox")
    any_page.press_keys(" ", "c")

    process.kill()
    process.wait()
    any_page.press_keys(f"t{COMMENT}{Keys.ENTER}")
    process, new_url, _ = start_command(port)
    any_page.wait_for_text("#status", "Saved: comment")
    any_page.click_command("showExports")
    any_page.wait_for_text("#export-status", "1 open defect. Not on the list: 2 unreviewed")
    assert new_url != url and [row["comment"] for row in read_csv("repairs.csv")] == [f"'{COMMENT}"]

    any_page.click("#exports button")
    any_page.press_keys("p")
    process.terminate()
    assert process.wait(TIMEOUT_S) == 0 and read_csv("repairs.csv")[0]["priority"] == "high"
    for name in ("report.html", "work_orders.html"):
        any_page.driver.get(Path("report", name).resolve().as_uri())
        any_page.wait_for_text("body", COMMENT)
