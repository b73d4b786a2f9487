"""What ``ScheduledTrainLoop`` adds to MMEngine's contracts, so that ``minutes`` and exact resumes work.

The loop keeps MMEngine's own contract: ``epoch``, ``iter``, ``max_epochs``, ``max_iters``, ``stop_training`` and every
hook point. The additions are these three:

* Hooks read ``runner.train_loop`` as a ``TrainingProgress``.
* The loop positions its sampler as a ``ResumableSampler``.
* The loop calls ``StepHook.after_step``.

One step runs in this order. The entries in brackets happen only on some steps::

    [before_train_epoch]  before_train_iter  after_train_iter  [after_train_epoch]  [validation]  after_step

Before it writes the run's config, ``train_detector`` also calls ``check_runner(runner)`` on each hook that has it. The
model, the loaders and the optimizer are built by then, and an ``InputError`` refuses the command.
"""

from collections.abc import Callable
from typing import Protocol, runtime_checkable

from mmengine.runner import Runner


class TrainingProgress(Protocol):
    """The state of the schedule. It is the same on every rank."""

    progress: float  # the completed fraction of the schedule, from 0 to 1, by steps or by time
    minutes: float | None  # the schedule's length, if it is by time
    seconds: float  # of training and validation, including the time before a resume
    images_per_step: int  # over all ranks
    is_interrupted: bool  # the loop returns after this step, and the run can be resumed

    @property
    def images_seen(self) -> int:
        """The number of training samples so far, over all ranks."""

    @property
    def is_finished(self) -> bool:
        """Whether the schedule is complete, or a hook has set ``stop_training``."""


@runtime_checkable
class ResumableSampler(Protocol):
    """An infinite sampler whose batches depend only on the seed and the step.

    The loop sets these attributes before each call of ``iter``, so a resume skips no batches and replays none.
    """

    first_step: int  # the step of the first batch
    batch_size: int  # of one rank
    progress_at: Callable[[int], float]  # the progress that the transforms see at a step, which may be prefetched


class StepHook(Protocol):
    """A hook point that only ``ScheduledTrainLoop`` calls."""

    def after_step(self, runner: Runner) -> None:
        """Run once the step is counted and validated. A checkpoint that is saved here resumes exactly."""


def has_small_val(runner: Runner) -> bool:
    """Return whether the run's val is too small to choose a checkpoint or to give a score."""
    return (runner.cfg.get("fitted") or {}).get("has_small_val", False)


def get_training_progress(runner: Runner) -> TrainingProgress:
    """Return the runner's training loop, typed as the part that hooks may use."""
    return runner.train_loop
