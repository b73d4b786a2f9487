"""Imports every module that registers a component with MMEngine."""

import gc

# These imports create almost no garbage, and collections would be a large part of their run time.
_was_gc_enabled = gc.isenabled()
gc.disable()
try:
    from . import compat  # isort: skip  (first: it makes mmdet importable)
    from . import models
    from .datasets import collate, dataset, samplers, transforms
    from .engine import eval_loops, hooks, precision, runner, train_loop
    from .engine.optimizers import constructor, muon
    from .evaluation import metric
finally:
    if _was_gc_enabled:
        # Move the new objects to the oldest generation, so that the next young collection does not traverse them.
        gc.freeze()
        gc.unfreeze()
        gc.enable()
