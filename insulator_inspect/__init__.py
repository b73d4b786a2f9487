"""Inspection of drone images and videos with an exported model. It imports neither torch nor OpenMMLab."""

from .inspector import Inspector
from .utils.errors import InputError

__all__ = ["InputError", "Inspector"]
