"""The tables of report.sqlite, and the records that they hold. docs/formats.md describes them."""

import secrets
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ..structures.results import InspectionResult, Settings
from ..structures.towers import Tower
from .events import get_current_time

STORE_NAME = "report.sqlite"
STORE_VERSION = 1
APPLICATION_ID = int.from_bytes(b"INSP")
PROVISIONAL_ID_PREFIX = "provisional-"  # for a result from a version 1 report, until its file is seen again

# A column that holds JSON is read only as a whole, so a record can gain a key without a new store version.
SCHEMA = f"""
PRAGMA application_id = {APPLICATION_ID};
PRAGMA user_version = {STORE_VERSION};

-- Inputs
CREATE TABLE flight (
    id TEXT NOT NULL, created TEXT NOT NULL, name TEXT NOT NULL, tower_radius_m REAL,
    exported_event_count INTEGER, other_files TEXT NOT NULL, run TEXT NOT NULL
) STRICT;
CREATE TABLE towers (
    name TEXT PRIMARY KEY, latitude REAL NOT NULL, longitude REAL NOT NULL, attributes TEXT NOT NULL
) STRICT;
CREATE TABLE grading_rule (name TEXT NOT NULL, rows TEXT NOT NULL) STRICT;
CREATE TABLE files (name TEXT PRIMARY KEY, content_id TEXT, size INTEGER, fingerprint TEXT, error_result TEXT) STRICT;

-- Derived from the files
CREATE TABLE results (
    id INTEGER PRIMARY KEY, content_id TEXT NOT NULL, is_complete INTEGER NOT NULL, settings TEXT NOT NULL,
    metadata_version TEXT, UNIQUE (content_id, is_complete)
) STRICT;
CREATE TABLE images (
    id INTEGER PRIMARY KEY, result_id INTEGER NOT NULL REFERENCES results ON DELETE CASCADE, record TEXT NOT NULL,
    geometry TEXT
) STRICT;
CREATE INDEX images_by_result ON images (result_id, json_extract(record, '$.frame'));
CREATE TABLE outputs (name TEXT PRIMARY KEY) STRICT, WITHOUT ROWID;

-- The register: the events, and what they refer to
CREATE TABLE events (
    sequence INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE, type TEXT NOT NULL, author TEXT NOT NULL,
    time TEXT NOT NULL, changes TEXT NOT NULL, is_imported INTEGER NOT NULL
) STRICT;
CREATE TRIGGER events_are_not_deleted BEFORE DELETE ON events BEGIN SELECT RAISE(ABORT, 'append-only'); END;
CREATE TRIGGER events_are_not_changed BEFORE UPDATE ON events BEGIN SELECT RAISE(ABORT, 'append-only'); END;
CREATE TABLE captures (
    image_key TEXT PRIMARY KEY, flight_id TEXT NOT NULL, revised TEXT NOT NULL, tower TEXT, record TEXT NOT NULL
) STRICT;
CREATE TABLE thumbnails (name TEXT PRIMARY KEY, image_key TEXT NOT NULL, jpeg BLOB NOT NULL) STRICT;
CREATE INDEX thumbnails_by_image ON thumbnails (image_key, name);
CREATE TABLE image_aliases (provisional_key TEXT PRIMARY KEY, image_key TEXT NOT NULL) STRICT;
"""


@dataclass
class Flight:
    """The flight whose report this is. Copies of a report have the same ``id``.

    Attributes:
        exported_event_count: The number of events that the exports show, or None if they lack a change of the results.
        other_files: The names of the inputs that are neither images nor videos.
        run: The entries of summary.json that describe the last inspection.
    """

    id: str = field(default_factory=lambda: secrets.token_hex(10))
    created: str = field(default_factory=get_current_time)
    name: str = ""
    tower_radius_m: float | None = None
    exported_event_count: int | None = None
    other_files: list[str] = field(default_factory=list)
    run: dict[str, Any] = field(default_factory=dict)


class FileRecord(NamedTuple):
    """The identity of an input file."""

    content_id: str | None  # None if the file could not be read
    size: int | None = None
    fingerprint: str | None = None  # see InputSource.fingerprint
    error_result: InspectionResult | None = None  # for a file that was not inspected


class FileResult(NamedTuple):
    """One inspection of a file's contents. An incomplete one replaces the complete one only when it ends."""

    id: int
    settings: Settings
    metadata_version: str | None  # see InputSource.metadata_version; None if the metadata must be read again


class Capture(NamedTuple):
    """The lasting record of an image that has a confirmed defect."""

    flight_id: str
    revised: str  # when it last changed, by which an import chooses between two records
    tower: Tower | None
    result: InspectionResult
