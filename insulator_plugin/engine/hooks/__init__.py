"""Training hooks, and the weight average of ``EMAHook``. Importing this package registers them."""

from . import (  # noqa: F401
    batch_preview,
    checkpoints,
    distillation,
    ema,
    history,
    learning_rate,
    norm_annealing,
    progress_bar,
    retention,
)
