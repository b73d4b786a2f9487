"""Matches the inputs of a run to the files that a report already has, by content, so that no result is lost."""

from collections import Counter, defaultdict
from collections.abc import Container, Sequence
from dataclasses import dataclass
from itertools import chain, count
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from ..io.content_id import compute_content_id
from ..io.discovery import FlightFiles, InputSource
from ..io.images import UnreadableImageError, decode_image
from ..store.database import Store
from ..store.schema import FileRecord, Flight
from ..utils.errors import InputError
from ..utils.parallel import map_in_order


class InspectionPlan(NamedTuple):
    """The inputs of a run, matched to the files of the report."""

    sources: list[InputSource]  # under the report's names, without the damaged ones
    content_ids: dict[str, str]  # by name, for the sources whose contents have been identified
    damaged_files: list[str]  # inputs that have a result and can no longer be read
    absent_files: set[str]  # files in the report that are not among the inputs


class ReconciliationOptions(NamedTuple):
    """What a repeated run may do with the files that the report has."""

    replace: bool = False  # discard a result if its name now belongs to other contents
    prune: bool = False  # discard the results of files that are not among the inputs
    append: bool = False  # accept other images, even with the same names, as more of this flight


@dataclass
class _Inventory:
    """The files of a report, while they are being matched to the inputs."""

    directory: Path
    files: dict[str, FileRecord]
    inspected_ids: Container[str | None]

    def list_inspected_files(self) -> dict[str, FileRecord]:
        return {name: record for name, record in self.files.items() if record.content_id in self.inspected_ids}


def _identify_sources(inventory: _Inventory, sources: Sequence[InputSource], worker_count: int) -> list[str | None]:
    """Return the content ID of each source that may be in the report. The others are hashed when they are inspected."""
    ids_by_fingerprint = {record.fingerprint: record.content_id for record in inventory.files.values()}
    sizes = {record.size for record in inventory.list_inspected_files().values()}

    def identify_source(source: InputSource) -> str | None:
        if source.state is None:
            return None
        if content_id := ids_by_fingerprint.get(source.fingerprint):
            return content_id
        try:
            return compute_content_id(source.path) if source.size in sizes or None in sizes else None
        except OSError:
            source.check_unchanged()
            return None

    return list(map_in_order(identify_source, sources, worker_count))


def _get_unshared_prefixes(first_name: str, second_name: str) -> tuple[str, str]:
    """Remove the trailing path components that both names share: ("a/x.jpg", "x.jpg") gives ("a/", "")."""
    first, second = first_name.split("/"), second_name.split("/")
    while first and second and first[-1] == second[-1]:
        del first[-1], second[-1]
    return "".join(f"{part}/" for part in first), "".join(f"{part}/" for part in second)


def _find_name_prefixes(
    inventory: _Inventory, sources: Sequence[InputSource], content_ids: Sequence[str | None]
) -> tuple[str, str]:
    """Return the prefixes for the inputs' names and for the recorded names that make both relative to one directory.

    The first is "day1/" for a run on flight/day1 after one on flight. The second is, in the opposite order.
    """
    names_by_id: dict[str | None, list[str]] = defaultdict(list)
    for name, record in inventory.list_inspected_files().items():
        names_by_id[record.content_id].append(name)
    votes = Counter[tuple[str, str]]()
    same_name_inputs = []  # the inputs that are recorded under their own names, each with all its recorded names
    for source, content_id in zip(sources, content_ids, strict=True):
        if source.name in (names := names_by_id.get(content_id, [])):
            same_name_inputs.append((source.name, names))
            votes["", ""] += 1
        elif names:
            votes[_get_unshared_prefixes(names[0], source.name)] += 1
    if not votes:  # only changed or unreadable files: their paths may end in recorded names
        for source in sources:
            parts = source.path.parts
            suffixes = ("/".join(parts[start:]) for start in range(1, len(parts) - source.name.count("/")))
            if recorded_name := next((suffix for suffix in suffixes if suffix in inventory.files), None):
                votes[_get_unshared_prefixes(recorded_name, source.name)] += 1
    candidates = [("", "")]
    for input_prefix, recorded_prefix in votes:
        # If the prefixes would rename such an input, then other files were moved and the root is the same.
        renames_nothing = all(
            any(input_prefix + name == recorded_prefix + other for other in names) for name, names in same_name_inputs
        )
        if renames_nothing and not (input_prefix and recorded_prefix):
            candidates.append((input_prefix, recorded_prefix))
    return max(candidates, key=votes.__getitem__)


def _is_damaged(source: InputSource) -> bool:
    if source.error_reason:
        return True
    try:
        if source.is_video:
            from ..io.video import LostSpan, read_frames

            return any(isinstance(item, LostSpan) for item in read_frames(source.path, stride=2**62))
        decode_image(source.path, long_side=1)
    except UnreadableImageError, PermissionError:
        source.check_unchanged()
        return True
    return False


def _is_completed_copy(source: InputSource, record: FileRecord) -> bool:
    """Return whether the recorded video is the beginning of ``source``, as when it was inspected during a copy."""
    if not source.is_video or record.size is None or (source.size or 0) <= record.size:
        return False
    return compute_content_id(source.path, record.size) == record.content_id


def _remove_obsolete_records(inventory: _Inventory, plan: InspectionPlan, other_files: Sequence[str]) -> None:
    """Remove the former names of renamed files, and the errors that no longer apply. No result is removed."""
    input_names = {source.name for source in plan.sources}.union(plan.damaged_files)
    recorded_ids = {name: record.content_id for name, record in inventory.files.items()}
    renamed_ids = {content_id for name, content_id in plan.content_ids.items() if recorded_ids.get(name) != content_id}
    # A raw file that now has a JPEG beside it, or a directory that can now be opened.
    resolved_names = {str(parent) for name in input_names for parent in PurePosixPath(name).parents}.union(other_files)
    for name, content_id in recorded_ids.items():
        is_obsolete = content_id in renamed_ids if content_id in inventory.inspected_ids else name in resolved_names
        if is_obsolete and name not in input_names:
            del inventory.files[name]


def _check_for_conflicts(
    inventory: _Inventory, sources: Sequence[InputSource], input_ids: Container[str | None], replace: bool, append: bool
) -> set[str]:
    """Raise if ``sources`` are another flight. Return the names of those that were damaged after their inspection."""
    directory, inspected = inventory.directory, inventory.list_inspected_files()
    changed = [source for source in sources if source.name in inspected]
    changed = [source for source in changed if inspected[source.name].content_id not in input_ids]
    damaged_names = set()
    for source in [] if replace else sorted(changed, key=lambda source: source.is_video):
        if _is_completed_copy(source, inspected[source.name]):
            continue
        if not _is_damaged(source):
            raise InputError(
                f"{directory}: has the results of other images with the same names, such as {source.name} "
                f"({len(changed)} in all); use another --out for another flight, --append to add these images, "
                "or --replace to discard those results"
            )
        damaged_names.add(source.name)
    has_known_contents = any(record.content_id in input_ids for record in inspected.values())
    has_known_names = all(source.name in inventory.files for source in sources) or (replace and bool(changed))
    if inspected and not (has_known_contents or has_known_names or append):
        raise InputError(
            f"{directory}: has the report of other images; use another --out, or --append to add these images to it"
        )
    return damaged_names


def _prune_records(inventory: _Inventory, sources: Sequence[InputSource]) -> None:
    """Remove the files that are not among ``sources``, except those below a directory that could not be listed."""
    input_names = {source.name for source in sources}
    unlisted_prefixes = tuple(f"{source.name}/" for source in sources if source.state is None)
    inventory.files = {
        name: record
        for name, record in inventory.files.items()
        if name in input_names or name.startswith(unlisted_prefixes)
    }


def _find_append_prefixes(inventory: _Inventory, flight: Flight, input_name: str) -> tuple[str, str]:
    """Put the new inputs and the recorded files each under a directory of their own, and extend the flight's name."""
    names, roots = inventory.list_inspected_files(), flight.name.split(", ")
    has_roots = len(roots) > 1 and all(name.partition("/")[0] in roots for name in names)
    recorded_prefix = "" if has_roots else f"{flight.name}/"
    used_roots = {(recorded_prefix + name).partition("/")[0] for name in names}
    candidates = chain(
        [input_name.replace(", ", " ")], (f"{input_name.replace(', ', ' ')} ({number})" for number in count(2))
    )
    root = next(name for name in candidates if name not in used_roots)
    flight.name = ", ".join(dict.fromkeys([*roots, root]))
    return f"{root}/", recorded_prefix


def _is_other_card(inventory: _Inventory, names: Sequence[str], content_ids: Sequence[str | None]) -> bool:
    """Return whether no input is in the report, or one has the name of another image."""
    inspected, input_ids = inventory.list_inspected_files(), set(content_ids)
    has_name_clash = any(name in inspected and inspected[name].content_id not in input_ids for name in names)
    return bool(inspected) and (
        has_name_clash or all(record.content_id not in input_ids for record in inspected.values())
    )


def reconcile_inputs(
    store: Store, inputs: FlightFiles, options: ReconciliationOptions, worker_count: int
) -> InspectionPlan:
    """Update the names of the files and of the flight in ``store``, and return what the run has to work on.

    Raises:
        InputError: The inputs are of another flight, or would displace a result, and ``options`` do not allow that.
    """
    inventory, flight = _Inventory(store.directory, store.read_files(), store.read_results()), store.read_flight()
    source_ids = _identify_sources(inventory, inputs.sources, worker_count)
    input_prefix, recorded_prefix = _find_name_prefixes(inventory, inputs.sources, source_ids)
    names = [(input_prefix + source.name).removeprefix(recorded_prefix) for source in inputs.sources]
    if options.append and _is_other_card(inventory, names, source_ids):
        input_prefix, recorded_prefix = _find_append_prefixes(inventory, flight, inputs.name)
    sources = [source._replace(name=input_prefix + source.name) for source in inputs.sources]
    inventory.files = {recorded_prefix + name: record for name, record in inventory.files.items()}
    content_ids = {source.name: id_ for source, id_ in zip(sources, source_ids, strict=True) if id_}

    input_names = {source.name for source in sources}
    damaged_names = _check_for_conflicts(inventory, sources, set(source_ids), options.replace, options.append)

    plan = InspectionPlan(
        [source for source in sources if source.name not in damaged_names],
        {name: content_id for name, content_id in content_ids.items() if name not in damaged_names},
        sorted(damaged_names),
        set(),
    )
    other_files = [input_prefix + name for name in inputs.other_files]
    _remove_obsolete_records(inventory, plan, other_files)
    for source in plan.sources:
        if (content_id := plan.content_ids.get(source.name)) in inventory.inspected_ids:
            inventory.files[source.name] = FileRecord(content_id, source.size, source.fingerprint)
        elif source.name in inventory.files and inventory.files[source.name].content_id in inventory.inspected_ids:
            del inventory.files[source.name]
    if options.prune:
        _prune_records(inventory, sources)
    else:
        other_files += [recorded_prefix + name for name in flight.other_files]
    flight.other_files = sorted(set(other_files) - input_names - inventory.files.keys())
    if not input_prefix or not flight.name:
        flight.name = inputs.name
    store.replace_files(inventory.files)
    store.write_flight(flight)
    return plan._replace(absent_files=inventory.files.keys() - input_names)
