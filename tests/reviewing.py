"""A client of the review application that runs in the test's process, and a small flight to review."""

import csv
import json
from pathlib import Path

import numpy as np
from blobs import BROKEN_IMAGE, HEALTHY_IMAGE, TWO_DEFECT_IMAGE, save_image
from media import encode_jpeg
from starlette.testclient import TestClient

from insulator_inspect.review.cli import prepare_store
from insulator_inspect.review.security import Credentials
from insulator_inspect.review.server import ReviewServer
from insulator_inspect.review.session import ReviewSession
from insulator_inspect.store.opening import open_store

TOWER_LIST = "tower,lat,lon,line\nT1,45,7,north\nT2,45.01,7,north\nT3,45.02,7,south\n"


def write_flight():
    """Write a.jpg and b.jpg with one defect each, a healthy c.jpg, all at T1, and d.jpg with two defects at T2."""
    save_image(Path("flight/a.jpg"), BROKEN_IMAGE, position=(45, 7))
    save_image(Path("flight/b.jpg"), np.roll(BROKEN_IMAGE, 96, axis=0), position=(45.0001, 7))
    save_image(Path("flight/c.jpg"), HEALTHY_IMAGE, position=(45, 7))
    save_image(Path("flight/d.jpg"), TWO_DEFECT_IMAGE, position=(45.01, 7))
    Path("towers.csv").write_text(TOWER_LIST)


def write_visit(directory, year, **towers):
    """Write an image of May of ``year`` for each keyword. Its value is a tower's number, or None for no GPS."""
    Path(directory).mkdir(exist_ok=True)
    Path("towers.csv").write_text(TOWER_LIST)
    for index, (name, number) in enumerate(towers.items()):
        gps = number and {1: "N", 2: (45 + (number - 1) / 100, 0, 0), 3: "E", 4: (7, 0, 0)}
        image = np.roll(BROKEN_IMAGE[::2, ::2, ::-1], 8 * index, axis=0)
        Path(directory, f"{name}.jpg").write_bytes(encode_jpeg(image, gps, {36867: f"{year}:05:04 10:00:00"}))


def read_csv(name, directory="report"):
    with Path(directory, name).open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def read_json(name, directory="report"):
    return json.loads(Path(directory, name).read_bytes())


def read_results(directory="report"):
    return [json.loads(line) for line in Path(directory, "detections.jsonl").read_bytes().splitlines()]


class Reviewer:
    """Starts a server on a report. Images are addressed by path, and video frames as "path@frame"."""

    def __init__(self, directory="report", source_directories=(), added_classes=(), author="ann", port=8642):
        with open_store(Path(directory)) as store:
            locator = prepare_store(store, list(map(Path, source_directories)))
            self.session = session = ReviewSession(store, author, added_classes)
        self.initial_revision = session.revision
        credentials = Credentials(str(Path(directory).resolve()), port)
        self.url = f"http://127.0.0.1:{port}/{credentials.token}/"
        self.client = TestClient(ReviewServer(session, locator, credentials).create_app(), self.url)
        earlier_images = {key: capture.result for key, capture in session.register.captures.items()}
        self.keys = {
            result["path"] + (f"@{result['frame']}" if "frame" in result else ""): key
            for key, result in {**earlier_images, **session.register.boxes.images}.items()
        }

    def get_json(self, path, **parameters):
        return self.client.get(f"/api/{path}", params=parameters).raise_for_status().json()

    def get_image(self, name):
        return self.get_json(f"images/{self.keys[name]}")

    def get_box(self, name, label="broken"):
        return next(box for box in self.get_image(name)["boxes"] if box["label"] == label)

    def get_source(self, name):
        return self.client.get(f"/api/images/{self.keys[name]}/source")

    def list_queue(self, **filters):
        names = {key: name for name, key in self.keys.items()}
        return [names[key] for key, _ in self.get_json("queue", **filters)]

    def list_matches(self, name, label="broken", group="others"):
        matches = self.get_json(f"images/{self.keys[name]}/boxes/{self.get_box(name, label)['id']}/matches")
        return [match["name"] for match in matches[group]]

    def post_operation(self, operation_type, name=None, *, status=200, client_id="tab", revision=None, **fields):
        revision = self.initial_revision if revision is None else revision
        operation = dict(fields, type=operation_type) | (dict(image_key=self.keys[name]) if name else {})
        body = dict(client_id=client_id, revision=revision, operation=operation)
        response = self.client.post("/api/operations", json=body)
        assert response.status_code == status, response.text
        return response.json()

    def change_box(self, operation_type, name, box_label="broken", **fields):
        return self.post_operation(operation_type, name, box_id=self.get_box(name, box_label)["id"], **fields)

    def confirm_box(self, name, box_label="broken", **fields):
        return self.change_box("decide", name, box_label, state="confirmed", **fields)

    def dismiss_box(self, name, box_label="broken", **fields):
        return self.change_box("decide", name, box_label, state="dismissed", **fields)

    def merge_boxes(self, name, other_name, box_label="broken", other_label="broken", **fields):
        other = dict(other_image_key=self.keys[other_name], other_box_id=self.get_box(other_name, other_label)["id"])
        return self.change_box("merge", name, box_label, **other, **fields)

    def close_defect(self, name, date=None, reason="repaired", **fields):
        return self.change_box("close", name, reason=reason, date=date, **fields)

    def export_report(self):
        return self.client.post("/api/export").raise_for_status().json()
