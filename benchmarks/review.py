"""How quickly ``insulator-review`` shows its first screen and each next detection, on a large report."""

import os
import re
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import cv2
import numpy as np

from insulator_inspect.io.content_id import hash_values
from insulator_inspect.io.discovery import InputSource, discover_inputs
from insulator_inspect.io.images import read_image
from insulator_inspect.io.lazy_image import LazyImage
from insulator_inspect.io.source_locator import SourceLocator
from insulator_inspect.pipeline.identification import cache_sources
from insulator_inspect.pipeline.output_files import write_thumbnails
from insulator_inspect.pipeline.thumbnails import encode_jpeg, encode_thumbnails
from insulator_inspect.report.writing import write_report
from insulator_inspect.store.database import Store
from insulator_inspect.store.opening import open_store
from insulator_inspect.store.schema import FileRecord
from insulator_inspect.structures.results import BoxResult, InspectionResult
from insulator_inspect.utils.errors import InputError, OperationFailedError

from .reports import RUN, GeneratedFile, fill_store

if TYPE_CHECKING:
    from playwright.sync_api import Page, ViewportSize

IMAGE_WH = (5472, 3648)  # 20 MP
DISTINCT_IMAGE_COUNT = 8
IMAGES_PER_TOWER = 20
NOISE_AMPLITUDE = 12  # gray levels, which make a file about as slow to decode as a camera's
DECISION_INTERVAL_S = 1.0
SYNC_COUNT = 10
VIEWPORT: ViewportSize = {"width": 1366, "height": 650}
# Presses keys, and resolves to the milliseconds until the frame after the one that draws another item from its source.
_MEASURE_KEY_PRESSES = """keys => new Promise(resolve => {
  const canvas = document.getElementById("viewer"), previousItem = canvas.dataset.sharpItem, start = performance.now();
  new MutationObserver((_, observer) => {
    if (!canvas.dataset.sharpItem || canvas.dataset.sharpItem === previousItem) return;
    observer.disconnect();
    requestAnimationFrame(() => resolve(performance.now() - start));
  }).observe(canvas, { attributes: true });
  for (const key of keys) canvas.dispatchEvent(new KeyboardEvent("keydown", { key, bubbles: true }));
})"""
_DETECTION_COUNT = "#tabs [value=detections] span"
_WAIT_FOR_OTHER_TEXT = """async (element, text) => {
  while (element.textContent === text) await new Promise(resolve => setTimeout(resolve, 10));
}"""


def _create_template(source_path: Path, path: Path, store: Store) -> InspectionResult:
    """Write an enlarged copy of an image and its thumbnails, and return a result with two defects for it."""
    rng = np.random.default_rng(0)
    image = cv2.resize(read_image(source_path)[0], IMAGE_WH)
    image = cv2.add(image, rng.integers(NOISE_AMPLITUDE, size=(*IMAGE_WH[::-1], 1), dtype=np.uint8).repeat(3, 2))
    path.write_bytes(encode_jpeg(image, quality=95))
    boxes = [BoxResult(label="insulator", role="insulator", score=0.9, xyxy=[1500, 1400, 4000, 2200])]
    for left in (2000, 3200):
        boxes.append(
            BoxResult(label="broken", role="defect", score=0, xyxy=[left, 1700, left + 150, 1850], insulator=0)
        )
    result = InspectionResult(status="defect", width=IMAGE_WH[0], height=IMAGE_WH[1], boxes=boxes)
    result, thumbnails = encode_thumbnails(LazyImage(image), result, f"{hash_values(path.name)}-0")
    write_thumbnails(store, thumbnails)
    return result


def _iterate_files(sources: Sequence[InputSource], templates: list[InspectionResult]) -> Iterator[GeneratedFile]:
    rng = np.random.default_rng(0)
    for index, source in enumerate(sources):
        result = templates[index % len(templates)].copy()
        result["boxes"] = [box | {"score": round(rng.uniform(0.1, 1), 4)} for box in result["boxes"]]
        result["latitude"], result["longitude"] = 45 + index // IMAGES_PER_TOWER * 0.003, 7
        result["position_of"] = "camera"
        yield source.name, FileRecord(source.fingerprint, source.size, source.fingerprint), [result]


def write_large_report(image_paths: Sequence[Path], image_count: int, directory: Path) -> Path:
    """Write a flight of ``image_count`` images and a report with two detections for each, and return the report's path.

    The files are hard links to a few distinct images, which are therefore in the operating system's cache. Each has
    its own content ID, so the browser fetches and decodes every one.
    """
    flight_directory, report_directory = directory / "flight", directory / "report"
    flight_directory.mkdir(parents=True)
    paths = [flight_directory / f"{index:07}.jpg" for index in range(image_count)]
    with open_store(report_directory, RUN) as store:
        pairs = zip(image_paths[:DISTINCT_IMAGE_COUNT], paths, strict=False)
        templates = [_create_template(source_path, path, store) for source_path, path in pairs]
        for index in range(len(templates), image_count):
            paths[index].hardlink_to(paths[index % len(templates)])
        sources = discover_inputs([flight_directory]).sources
        fill_store(store, "flight", _iterate_files(sources, templates))
        cache_sources(store, sources)
        write_report(store, SourceLocator(report_directory, "flight"))
    return report_directory


def _measure_sync(page: Page, other_page: Page, decision_count: int) -> list[float]:
    """Return the seconds from each decision in ``page`` until ``other_page`` counts it."""
    other_page.goto(page.url)
    other_page.wait_for_selector("#viewer[data-sharp-item*='/']")
    times_s = []
    for _ in range(decision_count):
        time.sleep(DECISION_INTERVAL_S)
        previous_text, start_s = other_page.inner_text(_DETECTION_COUNT), time.perf_counter()
        page.keyboard.press("x")
        other_page.locator(_DETECTION_COUNT).evaluate(_WAIT_FOR_OTHER_TEXT, previous_text)
        times_s.append(time.perf_counter() - start_s)
    return times_s


def _measure_in_browser(report_directory: Path, browser_path: str, decision_count: int) -> dict[str, float]:
    from playwright.sync_api import sync_playwright

    command = [sys.executable, "-m", "insulator_inspect.review", str(report_directory), "--no-browser", "--port", "0"]
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=browser_path)
        page = browser.new_page(viewport=VIEWPORT)
        start_s = time.perf_counter()
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
            try:
                if not (url := server.stdout and re.search(r"http://\S+", server.stdout.readline())):
                    raise OperationFailedError("insulator-review did not start")
                page.goto(url[0])
                page.wait_for_selector("#viewer[data-sharp-item*='/']")
                first_screen_s = time.perf_counter() - start_s
                latencies_ms = []
                for index in range(decision_count):
                    time.sleep(DECISION_INTERVAL_S)
                    latencies_ms.append(page.evaluate(_MEASURE_KEY_PRESSES, ["x"] if index % 2 else ["c", " "]))
                unpaced_latencies_ms = [
                    page.evaluate(_MEASURE_KEY_PRESSES, ["ArrowRight"]) for _ in range(decision_count)
                ]
                sync_times_s = _measure_sync(page, browser.new_page(viewport=VIEWPORT), min(SYNC_COUNT, decision_count))
            finally:
                server.kill()
    return dict(
        first_screen_s=first_screen_s,
        next_median_ms=float(np.median(latencies_ms)),
        next_p95_ms=float(np.percentile(latencies_ms, 95)),
        unpaced_median_ms=float(np.median(unpaced_latencies_ms)),
        other_tab_max_s=max(sync_times_s),
    )


@contextmanager
def use_cache_directory(directory: Path) -> Iterator[None]:
    """Redirect the cache of this process and its children during the block."""
    previous_value = os.environ.get("INSULATOR_CACHE")
    os.environ["INSULATOR_CACHE"] = str(directory)
    try:
        yield
    finally:
        del os.environ["INSULATOR_CACHE"]
        if previous_value is not None:
            os.environ["INSULATOR_CACHE"] = previous_value


def measure_review(image_paths: Sequence[Path], image_count: int, temp_path: Path) -> dict[str, float]:
    """Measure ``insulator-review`` in a running headless Chromium, through Playwright.

    Args:
        image_paths: Images to enlarge to 20 MP.
        image_count: The number of images in the report, which has twice as many detections.
        temp_path: An empty directory.

    Returns:
        ``first_screen_s``, from the start of the command until the first detection is drawn at full resolution;
        ``next_median_ms`` and ``next_p95_ms``, from a decision's key until it is saved and the next detection is drawn
        at full resolution, at one decision a second; ``unpaced_median_ms``, from an arrow key until the next
        detection is drawn so, with no pause; and ``other_tab_max_s``, from a decision until another tab counts it.
    """
    if not (browser_path := shutil.which("chromium") or shutil.which("google-chrome")):
        raise InputError("The review benchmark needs chromium or google-chrome on PATH")
    with use_cache_directory(temp_path / "cache"):
        report_directory = write_large_report(image_paths, image_count, temp_path)
        return _measure_in_browser(report_directory, browser_path, decision_count=min(40, max(image_count // 2, 1)))
