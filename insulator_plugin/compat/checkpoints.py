"""Loading checkpoints without running code from them.

``torch.load`` takes only tensors and plain values unless more types are allowlisted, so MMEngine cannot read the
log history in its own checkpoints. This module allowlists that history, and nothing that can run code.
"""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from mmengine.logging import HistoryBuffer
from mmengine.runner.checkpoint import CheckpointLoader


def _get_history_statistic(owner: type, name: str) -> Any:
    """Replace ``getattr``, with which a ``HistoryBuffer`` pickles its methods."""
    if owner is not HistoryBuffer or name not in ("min", "max", "current", "mean"):
        raise ValueError(f"A checkpoint may not refer to {owner!r}.{name}")
    return getattr(owner, name)


_rebuilders: list[Any] = [np.zeros(0).__reduce__()[0], np.float64(0).__reduce__()[0]]
torch.serialization.add_safe_globals(
    [
        HistoryBuffer,
        (_get_history_statistic, "builtins.getattr"),
        np.ndarray,
        np.dtype,
        *{type(np.dtype(code)) for code in "?bBhilqefd"},
        *[(f, f"numpy.{core}.multiarray.{f.__name__}") for f in _rebuilders for core in ("core", "_core")],
    ]
)


def is_url(path: str | Path) -> bool:
    """Return whether ``path`` is a URL, as the ``load_from`` of some stock configs is."""
    return str(path).startswith(("https://", "http://"))


def load_weights_only(path: str | Path) -> Any:
    """Load tensors and plain values onto the CPU. A URL is downloaded once, into torch's cache."""
    if is_url(path):
        return torch.hub.load_state_dict_from_url(str(path), map_location="cpu", weights_only=True)
    return torch.load(path, map_location="cpu", weights_only=True)


_stock_local_loader = CheckpointLoader._schemes[""]


@CheckpointLoader.register_scheme(prefixes="", force=True)
def load_from_local(filename: str, map_location: Any) -> Any:
    """Load a local file without ``meta['config']``, whose text ``Runner.resume`` would execute.

    MMEngine logs the end of this function's name as the backend.
    """
    checkpoint = _stock_local_loader(filename, map_location)
    if isinstance(checkpoint, dict) and isinstance(checkpoint.get("meta"), dict):
        checkpoint["meta"].pop("config", None)
    return checkpoint
