"""The runner, its loops, hooks and optimizers, and the files of a run."""
