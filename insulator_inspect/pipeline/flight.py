"""Inspects a flight's files into a store, continuing from the results that it already has."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from ..inspector import Inspector
from ..io.discovery import FlightFiles, InputSource
from ..io.source_locator import SourceLocator
from ..store.database import Store, find_duplicates
from ..store.events import EventLog
from ..store.register import Register
from ..structures.results import get_settings
from ..structures.towers import Tower
from .batch import BatchInspector
from .identification import cache_sources, identify_results
from .reconciliation import InspectionPlan, ReconciliationOptions, reconcile_inputs
from .tasks import TaskFactory, create_metadata_reader
from .tracking import update_tracks

DEFAULT_FRAME_STRIDE = 15


class TowerOptions(NamedTuple):
    """The report keeps its list unless one is given, and its radius unless either is."""

    towers: Sequence[Tower] | None = None
    radius_m: float | None = None


def describe_run(inspector: Inspector, frame_stride: int) -> dict[str, Any]:
    """Return the entries of summary.json that describe the model and the options of an inspection."""
    model = dict(name=inspector.info.name, sha256=inspector.detector.sha256, roles=inspector.info.roles)
    if inspector.info.limits:
        model["limits"] = inspector.info.limits
    run = dict(model=model, mode=inspector.mode, thresholds=inspector.thresholds, frame_stride=frame_stride)
    return dict(run, engine=inspector.detector.backend.name, reused=0, absent_file_count=0, damaged_files=[])


def iterate_capture_times(sources: Sequence[InputSource]) -> Iterator[str]:
    """Read the capture time of each input that has one, the last input first."""
    fields = (create_metadata_reader(source)(None) for source in reversed(sources))
    return (item["capture_time"] for item in fields if "capture_time" in item)


def _read_defect_towers(store: Store) -> dict[str, str | None]:
    defects = Register(store).defects.values() if store.read_last_event_id() and store.read_flight().run else ()
    return {defect.id: defect.tower for defect in defects if defect.status == "open"}


def _list_decided_keys(store: Store) -> set[str]:
    log = EventLog(store.read_events())
    entries = log.iterate_history("box", log.list_subjects("box"))
    return {
        change.subject.partition("/")[0] for _, change in entries if change.value and not change.value["is_propagated"]
    }


class FlightInspection:
    """One run of ``insulator-inspect``. Constructing it matches the inputs to the report, or refuses them."""

    def __init__(
        self,
        store: Store,
        inspector: Inspector,
        run: dict[str, Any],
        inputs: FlightFiles,
        options: ReconciliationOptions,
        tower_options: TowerOptions,
    ) -> None:
        self._store, self._inspector, self._run = store, inspector, run
        self._former_towers = _read_defect_towers(store)
        with store.open_transaction():
            identify_results(store, inputs.sources)
            self._plan: InspectionPlan = reconcile_inputs(store, inputs, options, inspector.workers)
            flight = store.read_flight()
            flight.run, flight.exported_event_count = run, None
            if tower_options.towers is not None:
                store.write_towers(tower_options.towers)
            if tower_options != TowerOptions():
                flight.tower_radius_m = tower_options.radius_m
            store.write_flight(flight)

    def inspect_files(self) -> None:
        """Store a result for every input, and the run's totals."""
        store, plan = self._store, self._plan
        factory = TaskFactory(self._inspector, get_settings(self._run, is_video=False), self._run["frame_stride"])
        batch = BatchInspector(store, plan, factory, _list_decided_keys(store))
        batch.inspect_sources(self._inspector.workers)
        cache_sources(store, plan.sources)
        update_tracks(store)

        flight = store.read_flight()
        duplicates = find_duplicates(store.read_files(), store.read_results())
        flight.run.update(
            reused=batch.reused_count,
            absent_file_count=len(plan.absent_files - duplicates.keys()),
            damaged_files=batch.damaged_files,
        )
        store.write_flight(flight)

    def locate_defects(self, locator: SourceLocator, previous_stores: Sequence[Store]) -> None:
        """Survey the towers that have a defect, and record the open defects that this run moved to another tower."""
        store = self._store
        if store.has_pose_tags():
            from .locating import locate_defects  # SciPy takes half a second to import

            locate_defects(store, locator, previous_stores)
        flight, towers = store.read_flight(), _read_defect_towers(store) if self._former_towers else {}
        flight.run["moved_defects"] = [
            dict(defect_id=defect_id, former_tower=former_tower, tower=towers[defect_id])
            for defect_id, former_tower in self._former_towers.items()
            if towers.get(defect_id, former_tower) != former_tower
        ]
        store.write_flight(flight)
