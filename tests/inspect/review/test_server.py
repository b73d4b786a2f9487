"""What the server serves, and to whom."""

import os
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest
from blobs import BROKEN_IMAGE, save_image
from media import create_frames, write_video
from reviewing import Reviewer, read_results

from insulator_inspect.io.video import read_frame_at, read_frames
from insulator_inspect.review import security
from insulator_inspect.review.security import Credentials, load_renewal_key


def test_requests_from_other_origins_and_hosts_are_rejected(reviewer):
    for headers, expected_status in [
        ({"Origin": "http://127.0.0.1:8642", "Sec-Fetch-Site": "same-origin"}, 200),
        ({"Host": "localhost:8642"}, 200),
        ({"Host": "example.test:8642"}, 400),
        ({"Origin": "http://example.test"}, 403),
        ({"Origin": "http://127.0.0.1:9000"}, 403),
        ({"Origin": "null"}, 403),
        ({"Sec-Fetch-Site": "cross-site"}, 403),
    ]:
        for method, path in (("GET", "/"), ("GET", "/report/photos.csv"), ("POST", "/api/export")):
            assert reviewer.client.request(method, path, headers=headers).status_code == expected_status
    assert reviewer.client.post("/api/operations", content="{}").status_code == 415
    assert reviewer.client.post("/api/operations", json="x" * 2**21).status_code == 413


def test_every_path_needs_the_token_of_this_run(reviewer):
    restarted = Reviewer()
    for prefix in ("http://127.0.0.1:8642/", reviewer.url, restarted.url[:-2] + "/", "http://127.0.0.1:8642/é/"):
        for method, path in (
            ("GET", ""),
            ("GET", "app.js"),
            ("GET", "api/report"),
            ("GET", "report/photos.csv"),
            ("POST", "api/export"),
        ):
            response = restarted.client.request(method, prefix + path)
            assert response.status_code == 403 and "address that insulator-review printed" in response.text
    response = restarted.client.get("/")
    assert response.is_success and "set-cookie" not in response.headers
    assert response.headers["Referrer-Policy"] == "same-origin"


def test_token_depends_on_a_private_secret_the_report_and_the_port(monkeypatch, tmp_path):
    monkeypatch.setattr(security, "user_state_path", lambda name: tmp_path / "state")
    key = load_renewal_key(Path("report"))
    assert key == load_renewal_key(tmp_path / "report") != load_renewal_key(Path("copy"))
    assert Credentials(key, 8642, "nonce").token != Credentials(key, 8643, "nonce").token
    secret_path = tmp_path / "state" / security.SECRET_NAME
    assert os.name == "nt" or secret_path.stat().st_mode & 0o077 == 0
    secret_path.unlink()
    assert load_renewal_key(Path("report")) != key


def test_only_the_files_of_the_report_are_served(reviewer):
    reviewer.confirm_box("a.jpg")
    assert "a.jpg" in reviewer.client.get("/report/repairs.csv").text
    preview = read_results()[0]["preview"]
    assert reviewer.client.get(f"/report/{preview}").is_success
    Path("report/notes.txt").write_text("private")
    Path("report", preview).unlink()
    Path("report", preview).symlink_to(Path("towers.csv").resolve())
    for name in ("notes.txt", "report.sqlite", "%2e%2e/towers.csv", preview):
        assert reviewer.client.get(f"/report/{name}").status_code == 404


def test_sources_are_served_upright_at_full_resolution(run_inspect, empty_cache):
    save_image(Path("flight/rotated.jpg"), np.rot90(BROKEN_IMAGE), orientation=6)
    save_image(Path("flight/a.tif"), BROKEN_IMAGE)
    run_inspect("--fast")
    reviewer = Reviewer()
    for name in ("rotated.jpg", "a.tif"):
        data = np.frombuffer(reviewer.get_source(name).content, np.uint8)
        assert np.abs(cv2.imdecode(data, cv2.IMREAD_UNCHANGED).astype(int) - BROKEN_IMAGE).mean() < 2


@pytest.mark.parametrize(
    ("name", "codec"),
    [("a.mp4", "libx264"), ("a.mkv", "libx264"), ("a.ts", "libx264"), ("a.avi", "libx264"), ("a.avi", "mjpeg")],
)
def test_seeking_gives_the_inspected_frame(name, codec):
    path = write_video(Path(name), create_frames(35), codec)
    frames = list(read_frames(path, stride=2))
    assert len(frames) == 18
    for frame in frames:
        assert np.array_equal(read_frame_at(path, round(frame.time_s, 3)), frame.image)


def test_inspection_does_not_import_the_web_framework():
    code = "import sys, insulator_inspect.cli; print({'starlette', 'pydantic', 'uvicorn'} & sys.modules.keys())"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
