"""The names of a chart's files, for modules that must start without importing matplotlib."""

from pathlib import Path

_PRINT_SUFFIXES = (".pdf", ".csv")


def list_chart_files(*stems: str) -> tuple[str, ...]:
    """Return the names of the files that ``create_figure`` writes for each of ``stems``."""
    return tuple(stem + suffix for stem in stems for suffix in (".png", *_PRINT_SUFFIXES))


def is_print_file(path: Path) -> bool:
    """Return whether ``path`` could be a chart's PDF or CSV. Beside an earlier release's outputs, it is the user's."""
    return path.suffix in _PRINT_SUFFIXES
