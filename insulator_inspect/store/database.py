"""Typed queries on report.sqlite."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import astuple
from itertools import batched
from pathlib import Path
from typing import cast

from ..io.grading_rules import read_grading_rule
from ..structures.grading import GradingRow, GradingRule
from ..structures.results import (
    InspectionResult,
    Settings,
    create_skipped_result,
    get_settings,
    is_thumbnail_name,
)
from ..structures.towers import Tower, parse_tower
from .connection import Connection
from .events import IMAGE_FIELDS, Change, Event
from .geometry import ImageGeometry, apply_geometry
from .schema import PROVISIONAL_ID_PREFIX, SCHEMA, STORE_NAME, Capture, FileRecord, FileResult, Flight

_DAMAGE_HINT = "restore it from a backup, or move it away and run insulator-review with --recover"
_STOPPED_REASON = "the run was stopped before the end of this file; repeat the command with it among the inputs"
_IMAGE_CONDITION = (
    "result_id IN (SELECT id FROM results WHERE content_id = ? AND is_complete)"
    " AND json_extract(record, '$.frame') IS ?"
)
_FILES_PER_READ = 256  # a reader's transaction delays the commit of a decision, so it is kept short


def _encode_optional(value: object) -> str | None:
    return None if value is None else json.dumps(value)


def find_duplicates(files: Mapping[str, FileRecord], inspected_ids: Mapping[str, FileResult]) -> dict[str, str]:
    """Map the name of each copy of an inspected file to the name that the report shows, which is the first."""
    first_names: dict[str | None, str] = {}
    originals = {name: first_names.setdefault(record.content_id, name) for name, record in files.items()}
    return {
        name: original
        for name, original in sorted(originals.items())
        if name != original and files[name].content_id in inspected_ids
    }


class Store(Connection):
    """The store of the report in ``directory``. ``opening.open_store`` also creates, migrates and checks it."""

    def __init__(self, directory: Path, path: Path | None = None, is_in_memory: bool = False) -> None:
        super().__init__(path or directory / STORE_NAME, _DAMAGE_HINT, is_in_memory)
        self.directory = directory

    def create_tables(self) -> None:
        """Initialize an empty database."""
        with self.open_transaction():
            self.run_script(SCHEMA)
            self.write_flight(Flight())

    def read_flight(self) -> Flight:
        """Return the flight."""
        *fields, other_files, run = self.run_query("SELECT * FROM flight")[0]
        flight = Flight(*fields)
        flight.other_files, flight.run = self.parse_json(other_files), self.parse_json(run)
        return flight

    def read_flight_id(self) -> str:
        """Return ``Flight.id``."""
        return self.run_query("SELECT id FROM flight")[0][0]

    def write_flight(self, flight: Flight) -> None:
        """Replace the flight."""
        *fields, other_files, run = astuple(flight)
        statement = (
            "REPLACE INTO flight (rowid, id, created, name, tower_radius_m, exported_event_count, other_files, run)"
        )
        self.run_query(
            f"{statement} VALUES (1, ?, ?, ?, ?, ?, ?, ?)", *fields, json.dumps(other_files), json.dumps(run)
        )

    def mark_exported(self, event_count: int | None) -> None:
        """Set ``Flight.exported_event_count``."""
        self.run_query("UPDATE flight SET exported_event_count = ?", event_count)

    def read_towers(self) -> list[Tower]:
        """Return the tower list."""
        rows = self.run_query("SELECT * FROM towers ORDER BY rowid")
        return [parse_tower([*fields, True, self.parse_json(attributes)]) for *fields, attributes in rows]

    def write_towers(self, towers: Iterable[Tower]) -> None:
        """Replace the tower list."""
        with self.open_transaction():
            self.run_query("DELETE FROM towers")
            rows = ((*tower[:3], json.dumps(tower.attributes)) for tower in towers)
            self.run_for_rows("INSERT INTO towers VALUES (?, ?, ?, ?)", rows)

    def read_grading_rule(self) -> GradingRule:
        """Return the user's grading table, or else the default one."""
        rows = self.run_query("SELECT * FROM grading_rule")
        return (
            GradingRule(rows[0][0], list(map(GradingRow._make, self.parse_json(rows[0][1]))))
            if rows
            else read_grading_rule()
        )

    def write_grading_rule(self, rule: GradingRule) -> None:
        """Replace the grading table."""
        self.run_query(
            "REPLACE INTO grading_rule (rowid, name, rows) VALUES (1, ?, ?)", rule.name, json.dumps(rule.rows)
        )

    def read_files(self) -> dict[str, FileRecord]:
        """Return the input files by name, in the order in which they were recorded."""
        rows = self.run_query("SELECT * FROM files ORDER BY rowid")
        return {row[0]: FileRecord(row[1], row[2], row[3], self.parse_json(row[4])) for row in rows}

    def add_files(self, files: Mapping[str, FileRecord]) -> None:
        """Record or update input files."""
        self.run_for_rows(
            "INSERT INTO files VALUES (?1, ?2, ?3, ?4, ?5)"
            " ON CONFLICT DO UPDATE SET (content_id, size, fingerprint, error_result) = (?2, ?3, ?4, ?5)",
            ((name, *record[:3], _encode_optional(record.error_result)) for name, record in files.items()),
        )

    def replace_files(self, files: Mapping[str, FileRecord]) -> None:
        """Replace the input files, and delete the results that none of them has."""
        with self.open_transaction():
            self.run_query("DELETE FROM files")
            self.add_files(files)
            self.run_query(
                "DELETE FROM results WHERE content_id NOT IN (SELECT content_id FROM files WHERE content_id NOTNULL)"
            )

    def read_results(self, is_complete: bool | None = None) -> dict[str, FileResult]:
        """Return the results that have an image, by content ID. By default, a complete one hides an incomplete one."""
        rows = self.run_query(
            "SELECT content_id, id, settings, metadata_version FROM results WHERE is_complete = coalesce(?, "
            "is_complete)"
            " AND (is_complete OR EXISTS (SELECT 1 FROM images WHERE result_id = results.id)) ORDER BY is_complete",
            is_complete,
        )
        settings = {text: self.parse_json(text) for text in {row[2] for row in rows}}
        return {row[0]: FileResult(row[1], settings[row[2]], row[3]) for row in rows}

    def begin_result(self, content_id: str, settings: Settings, metadata_version: str | None) -> FileResult:
        """Start an empty result, which replaces any incomplete result of ``content_id``."""
        statement = "REPLACE INTO results VALUES (NULL, ?, 0, ?, ?) RETURNING id"
        [(result_id,)] = self.run_query(statement, content_id, json.dumps(settings), metadata_version)
        return FileResult(result_id, settings, metadata_version)

    def add_image(self, result: FileResult, image: InspectionResult) -> None:
        """Append the result of an image, a frame or a lost span. It may have settings that differ from ``result``'s."""
        self.run_query("INSERT INTO images VALUES (NULL, ?, ?, NULL)", result.id, json.dumps(image))

    def end_result(self, result: FileResult) -> None:
        """Make ``result`` the complete result of its contents."""
        self.run_query("UPDATE OR REPLACE results SET is_complete = 1 WHERE id = ?", result.id)

    def set_content_id(self, result: FileResult, content_id: str) -> None:
        """Give a provisional result its content ID, unless another result has that ID."""
        self.run_query("UPDATE OR IGNORE results SET content_id = ? WHERE id = ?", content_id, result.id)

    def _read_images_by_result(
        self, result_ids: Sequence[int], has_geometry: bool = False
    ) -> dict[int, list[InspectionResult]]:
        query = (
            "SELECT result_id, record, geometry FROM images"
            " WHERE result_id IN (SELECT value FROM json_each(?)) ORDER BY id"
        )
        rows, images = self.run_query(query, json.dumps(result_ids)), defaultdict(list)
        records = self.parse_json(f"[{','.join(row[1] for row in rows)}]")  # in one call, so that they share their keys
        for (result_id, _, geometry), record in zip(rows, records, strict=True):
            if has_geometry:
                apply_geometry(record, self.parse_json(geometry) if geometry else None)
            images[result_id].append(record)
        return images

    def read_images(self, result: FileResult) -> list[InspectionResult]:
        """Return what ``add_image`` appended to ``result``."""
        return self._read_images_by_result([result.id])[result.id]

    def replace_images(self, result: FileResult, images: Iterable[InspectionResult]) -> None:
        """Replace the images of ``result``, and store its ``metadata_version``."""
        with self.open_transaction():
            self.run_query("UPDATE results SET metadata_version = ? WHERE id = ?", result.metadata_version, result.id)
            self.run_query("DELETE FROM images WHERE result_id = ?", result.id)
            for image in images:
                self.add_image(result, image)

    def list_untracked_results(self) -> list[FileResult]:
        """Return the results that have a video frame without ``tracks``."""
        rows = self.run_query(
            "SELECT id, settings, metadata_version FROM results WHERE EXISTS (SELECT 1 FROM images"
            " WHERE result_id = results.id AND json_type(record, '$.frame') NOTNULL AND json_type(record, "
            "'$.tracks') ISNULL)"
        )
        return [FileResult(row[0], self.parse_json(row[1]), row[2]) for row in rows]

    def read_time_range(self) -> tuple[str | None, str | None]:
        """Return the earliest and the latest capture time of the images."""
        return self.run_query(
            "SELECT min(time), max(time) FROM (SELECT json_extract(record, '$.capture_time') AS time FROM images)"
        )[0]

    def has_pose_tags(self) -> bool:
        """Return whether any image has a recorded attitude."""
        return bool(
            self.run_query("SELECT 1 FROM images WHERE json_type(record, '$.pose_tags.yaw_deg') NOTNULL LIMIT 1")
        )

    def read_geometries(self, images: Iterable[InspectionResult]) -> list[ImageGeometry]:
        """Return the geometry of those of ``images`` that have one."""
        statement = f"SELECT geometry FROM images WHERE {_IMAGE_CONDITION} AND geometry NOTNULL"
        rows = (row for image in images for row in self.run_query(statement, image["content_id"], image.get("frame")))
        return [self.parse_json(text) for (text,) in rows]

    def write_geometries(self, items: Iterable[tuple[InspectionResult, ImageGeometry | None]]) -> None:
        """Replace or delete the geometry of each image."""
        rows = ((_encode_optional(geometry), image["content_id"], image.get("frame")) for image, geometry in items)
        self.run_for_rows(f"UPDATE images SET geometry = ? WHERE {_IMAGE_CONDITION}", rows)

    def read_associated_ids(self) -> set[str]:
        """Return the defect IDs that the geometry gives to boxes."""
        statement = "SELECT json_extract(value, '$[1].defect_id') FROM images, json_each(geometry, '$.associations')"
        return {defect_id for (defect_id,) in self.run_query(statement)}

    def iterate_images(self, has_geometry: bool = True) -> Iterator[InspectionResult]:
        """Yield every image result in the order of the file names, with its name, content ID and settings.

        Without ``has_geometry``, each is as it was inspected, with its ``weak_boxes``.
        """
        with self.open_transaction():
            files, results, run = self.read_files(), self.read_results(), self.read_flight().run
            complete_ids = {row[0] for row in self.run_query("SELECT content_id FROM results WHERE is_complete")}
        names = sorted(files.keys() - find_duplicates(files, results).keys(), key=lambda name: name.split("/"))
        for batch in batched(names, _FILES_PER_READ, strict=False):
            batch_results = {name: results.get(files[name].content_id or "") for name in batch}
            images = self._read_images_by_result(
                [result.id for result in batch_results.values() if result], has_geometry
            )
            for name, result in batch_results.items():
                content_id, size, _, error_result = files[name]
                public_id = None if (content_id or "").startswith(PROVISIONAL_ID_PREFIX) else content_id
                fields = {"path": name, "content_id": public_id, "file_size": size}
                for image in images[result.id] if result else ():
                    settings = result.settings if result and "mode" not in image else {}
                    yield cast(InspectionResult, {**fields, **image, **settings})
                if content_id not in complete_ids:
                    error_result = error_result or create_skipped_result(_STOPPED_REASON)
                    yield {"path": name, "content_id": public_id, **error_result, **get_settings(run, is_video=False)}

    def read_output_names(self) -> set[str]:
        """Return the paths, relative to the directory, of the files that the report may overwrite or delete."""
        return {name for (name,) in self.run_query("SELECT name FROM outputs")}

    def is_output(self, name: str) -> bool:
        """Return whether ``name`` is among ``read_output_names``."""
        return bool(self.run_query("SELECT 1 FROM outputs WHERE name = ?", name))

    def add_outputs(self, names: Iterable[str]) -> None:
        """Record ``names`` as files of the report."""
        self.run_for_rows("INSERT OR IGNORE INTO outputs VALUES (?)", zip(names))

    def remove_outputs(self, names: Iterable[str]) -> None:
        """Record that ``names`` are no longer files of the report."""
        self.run_for_rows("DELETE FROM outputs WHERE name = ?", zip(names))

    def read_aliases(self) -> dict[str, str]:
        """Return the image key of each provisional key whose file has been identified."""
        return dict(self.run_query("SELECT * FROM image_aliases"))

    def add_aliases(self, aliases: Mapping[str, str]) -> None:
        """Make the events about each provisional key of ``aliases`` apply to its image key."""
        self.run_for_rows("INSERT OR IGNORE INTO image_aliases VALUES (?, ?)", aliases.items())

    def read_events(self) -> list[Event]:
        """Return the events in the order of storage, with the aliases of image keys applied."""
        aliases, events = self.read_aliases(), []
        for _, event_id, event_type, author, time, text, is_imported in self.run_query(
            "SELECT * FROM events ORDER BY sequence"
        ):
            changes = list(map(Change._make, self.parse_json(text)))
            for index, change in enumerate(changes if aliases else ()):
                image_key, separator, box_id = change.subject.partition("/")
                if change.field in IMAGE_FIELDS and image_key in aliases:
                    changes[index] = change._replace(subject=aliases[image_key] + separator + box_id)
            events.append(Event(event_id, event_type, author, time, changes, bool(is_imported)))
        return events

    def read_event_ids(self) -> set[str]:
        """Return the IDs of all events."""
        return {event_id for (event_id,) in self.run_query("SELECT id FROM events")}

    def count_events(self) -> int:
        """Return the number of events."""
        return self.run_query("SELECT coalesce(max(sequence), 0) FROM events")[0][0]

    def read_last_event_id(self) -> str | None:
        """Return the ID of the event that was stored last."""
        rows = self.run_query("SELECT id FROM events ORDER BY sequence DESC LIMIT 1")
        return rows[0][0] if rows else None

    def add_events(self, events: Iterable[Event]) -> None:
        """Append those of ``events`` that the log lacks."""
        rows = ((*event[:4], json.dumps(event.changes), event.is_imported) for event in events)
        self.run_for_rows("INSERT INTO events VALUES (NULL, ?, ?, ?, ?, ?, ?) ON CONFLICT (id) DO NOTHING", rows)

    def read_captures(self) -> dict[str, Capture]:
        """Return the captures by image key."""
        aliases, captures = self.read_aliases(), {}
        for key, flight_id, revised, tower, record in self.run_query("SELECT * FROM captures ORDER BY revised"):
            tower = tower and parse_tower(self.parse_json(tower))
            captures[aliases.get(key, key)] = Capture(flight_id, revised, tower, self.parse_json(record))
        return captures

    def add_captures(self, captures: Mapping[str, Capture]) -> None:
        """Record ``captures``, each unless the store has a later revision of it."""
        self.run_for_rows(
            "INSERT INTO captures VALUES (?1, ?2, ?3, ?4, ?5)"
            " ON CONFLICT DO UPDATE SET (flight_id, revised, tower, record) = (?2, ?3, ?4, ?5) WHERE ?3 > revised",
            ((key, *item[:2], _encode_optional(item.tower), json.dumps(item.result)) for key, item in captures.items()),
        )

    def read_thumbnail(self, name: str) -> bytes | None:
        """Return the JPEG data of a preview or a crop, from the register or else from the directory."""
        if rows := self.run_query("SELECT jpeg FROM thumbnails WHERE name = ?", name):
            return rows[0][0]
        path = self.directory / name
        return (
            path.read_bytes() or None if is_thumbnail_name(name) and path.is_file() and not path.is_symlink() else None
        )

    def read_thumbnail_keys(self) -> dict[str, str]:
        """Return the image key of each thumbnail that the register holds, by its name."""
        return dict(self.run_query("SELECT name, image_key FROM thumbnails INDEXED BY thumbnails_by_image"))

    def add_thumbnails(self, rows: Iterable[tuple[str, str, bytes]]) -> None:
        """Keep (name, image key, JPEG data) in the register."""
        self.run_for_rows("INSERT OR IGNORE INTO thumbnails VALUES (?, ?, ?)", rows)

    def remove_thumbnails(self, names: Sequence[str]) -> None:
        """Remove thumbnails from the register."""
        self.run_for_rows("DELETE FROM thumbnails WHERE name = ?", zip(names))
