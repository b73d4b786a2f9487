"""Pipeline transforms. Importing this package registers them."""

from . import color, copy_paste, disc_targets, loading, schedule, tiles

__all__ = ["color", "copy_paste", "disc_targets", "loading", "schedule", "tiles"]
