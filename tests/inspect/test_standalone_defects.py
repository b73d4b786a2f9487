"""A defect class that needs no insulator around it, from the model's metadata to the report."""

import json
from dataclasses import replace
from pathlib import Path

import blobs
import pytest


@pytest.mark.parametrize(
    ("standalone_defects", "expected_status", "expected_count"),
    [([], "no_insulator_seen", 0), (["broken"], "defect", 1)],
)
def test_standalone_defect_counts_for_its_tower(
    run_inspect, blob_backend, standalone_defects, expected_status, expected_count
):
    blob_backend.metadata = replace(blobs.MODEL_INFO, standalone_defects=standalone_defects).to_json()
    blobs.save_image(Path("flight/a.jpg"), blobs.draw_blobs(broken=[blobs.BROKEN_XYXY]), position=(46.5, 11.0))
    result = run_inspect("--fast")["a.jpg"]
    assert result["status"] == result["review"]["status"] == expected_status
    assert sum(box["is_counted"] for box in result["review"]["boxes"]) == expected_count
    [tower] = json.loads(Path("report/summary.json").read_text())["towers"]
    assert tower["unreviewed_defects"] == expected_count
