"""Writes a store from generated results, as an inspection would."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from insulator_inspect.store.database import Store
from insulator_inspect.store.schema import FileRecord
from insulator_inspect.structures.results import InspectionResult, get_settings
from insulator_inspect.structures.towers import Tower

_ROLES = dict(insulator="insulator", broken="defect")
RUN: dict[str, Any] = dict(model=dict(name="benchmark", sha256="", roles=_ROLES), mode="closer", thresholds={})
RUN.update(frame_stride=1, damaged_files=[])

type GeneratedFile = tuple[str, FileRecord, Iterable[InspectionResult]]  # its name, its identity and its images


def fill_store(store: Store, flight_name: str, files: Iterable[GeneratedFile], towers: Sequence[Tower] = ()) -> None:
    """Store a flight with a complete result for each of ``files``."""
    with store.open_transaction():
        flight = store.read_flight()
        flight.name, flight.run = flight_name, RUN
        store.write_flight(flight)
        store.write_towers(towers)
        for name, record, images in files:
            result = store.begin_result(record.content_id or "", get_settings(RUN, Path(name).suffix == ".mp4"), "")
            store.add_files({name: record})
            store.replace_images(result, images)
            store.end_result(result)
