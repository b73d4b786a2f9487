"""Training hooks, and the weight average of ``EMAHook``. Importing this package registers them."""

from . import batch_preview, checkpoints, distillation, ema, history, learning_rate, progress_bar

__all__ = ["batch_preview", "checkpoints", "distillation", "ema", "history", "learning_rate", "progress_bar"]
