"""What the commands print about an export."""

from pathlib import Path

from insulator_inspect.utils.portability import format_command

from ..evaluation.verdict import describe_comparison
from ..export.calibration import describe_calibration
from .export import ExportResult


def describe_export(result: ExportResult, output_path: Path) -> list[str]:
    """Return lines on what was verified, what the thresholds rest on, and the next step."""
    info, path = result.info, format_command(output_path)
    lines = [f"The graph gives the checkpoint's boxes: {result.compared_box_count} were compared."]
    if result.map50:
        scores = (
            "checkpoint {checkpoint:.1f} and exported {fast:.1f} on the full frame, {closer:.1f} in the default mode"
        )
        lines.append(f"mAP50 on val: {scores.format(**result.map50)}.")
    lines += result.val_notes
    if info.standalone_defects:
        names = ", ".join(info.standalone_defects)
        lines.append(f"Counted with no insulator around them, as in the training labels: {names}.")
    has_defect_class = bool(info.get_labels_with_role("defect"))
    lines += describe_calibration(info.calibration["closer"], has_defect_class)
    lines.append(f"Wrote {output_path} ({output_path.stat().st_size / 2**20:.1f} MB).")
    if result.comparison:
        lines.append(describe_comparison(result.comparison))
    if not has_defect_class:
        hint = "No class is a defect. For insulator-inspect, export again and name the defects with --defect-class."
        return [*lines, hint, f"Next: insulator predict {path} IMAGES --out DIR"]
    if result.comparison and result.comparison["verdict"] == "worse":
        return [*lines, "Keep using the starting model, and train again when more towers are reviewed."]
    return [*lines, f"Next: insulator-inspect PHOTOS --out REPORT --model {path}"]
