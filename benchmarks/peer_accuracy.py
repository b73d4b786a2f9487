"""Ultralytics, trained on the same splits and evaluated by the same code."""

from pathlib import Path
from typing import Any, TypedDict

from insulator_plugin.datasets.annotations.structures import AnnotationSet
from insulator_plugin.datasets.annotations.writers import write_annotations
from insulator_plugin.datasets.splits.grouping import find_groups
from insulator_plugin.evaluation.bootstrap import compute_ap_with_intervals
from insulator_plugin.evaluation.conversion import convert_inspection_result

from .processes import run_peer


class PeerAccuracy(TypedDict):
    """A peer's training run, and the result of ``compute_ap_with_intervals`` for each split."""

    model: str
    version: str
    minutes: float
    epochs: int
    splits: dict[str, dict[str, Any]]


def train_and_evaluate_peer(
    annotations: AnnotationSet,
    roles: dict[str, str | None],
    model: str,
    minutes: float,
    peer_python: Path,
    temp_directory: Path,
) -> PeerAccuracy:
    """Train the peer for ``minutes``, and evaluate it on every split except train."""
    splits, groups = [split for split in annotations.splits if split != "train"], find_groups(annotations, roles)
    stems = write_annotations(annotations, "yolo", temp_directory / "yolo")
    peer = run_peer(peer_python, temp_directory, "train_ultralytics", model, temp_directory / "yolo", minutes, *splits)
    metrics_by_split = {}
    for split in splits:
        records = annotations.get_split(split)
        samples = [
            convert_inspection_result(record, peer["results"][stems[record.path]], annotations.classes)
            for record in records
        ]
        metrics_by_split[split] = compute_ap_with_intervals(
            samples, annotations.classes, groups.get_duplicate_ids(annotations, records)
        )
    return PeerAccuracy(
        model=model, version=peer["version"], minutes=minutes, epochs=peer["epochs"], splits=metrics_by_split
    )
