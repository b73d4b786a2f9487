"""The names of the files that a migration reads, and tolerant readers for them."""

import json
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

RESULTS_NAME = "detections.jsonl"
SUMMARY_NAME = "summary.json"
JOURNAL_NAME = ".journal.jsonl"
DECISIONS_NAME = "review.sqlite"
SNAPSHOT_NAME = "previous_flight.json"
REPLACED_FILES = (JOURNAL_NAME, DECISIONS_NAME, SNAPSHOT_NAME)
VERSION_1_FILES = (
    RESULTS_NAME,
    SUMMARY_NAME,
    "photos.csv",
    "defects.csv",
    "photos.geojson",
    "photos.kml",
    "report.html",
)


def read_json_lines(path: Path) -> Iterator[dict[str, Any]]:
    """Yield the lines that are intact, or nothing if there is no such file."""
    with suppress(FileNotFoundError), path.open("rb") as file:
        for line in file:
            with suppress(ValueError):
                if isinstance(value := json.loads(line), dict):
                    yield value


def read_summary(directory: Path) -> dict[str, Any]:
    """Return the contents of summary.json, or an empty dict if it is missing, damaged or not a report's."""
    try:
        summary = json.loads((directory / SUMMARY_NAME).read_bytes())
    except OSError, ValueError:
        return {}
    return summary if isinstance(summary, dict) and summary.keys() >= {"format_version", "statuses", "towers"} else {}


def has_earlier_report(directory: Path) -> bool:
    """Return whether ``directory`` has a report's journal or summary, from which a store can be built."""
    return (directory / JOURNAL_NAME).exists() or bool(read_summary(directory))
