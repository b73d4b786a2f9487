"""Reproducible sampling: a batch depends only on the seed and the step, not on resumes or the number of workers."""

import multiprocessing
from collections.abc import Iterator, Sequence
from contextvars import ContextVar
from itertools import count
from typing import Any, NamedTuple

import numpy as np
from mmengine.dist import get_dist_info
from mmengine.registry import DATA_SAMPLERS
from torch.utils.data import Dataset, Sampler, get_worker_info

from .cache import IMAGE_CACHE

TRAINING_PROGRESS = ContextVar("training_progress", default=0.0)  # of the sample being loaded, from 0 to 1


class SampleKey(NamedTuple):
    """Everything that determines one training sample."""

    image_index: int
    seed: int
    progress: float


def list_leaf_datasets(dataset: Any) -> list[Any]:
    """Return the datasets inside any nesting of wrappers."""
    children = getattr(dataset, "datasets", None) or ([dataset.dataset] if hasattr(dataset, "dataset") else [])
    return [leaf for child in children for leaf in list_leaf_datasets(child)] or [dataset]


class SeededDataset(Dataset):
    """Index any dataset, or any of MMEngine's dataset wrappers, by ``SampleKey``."""

    def __init__(self, dataset: Any) -> None:
        self.dataset = dataset
        self._cache_mb = IMAGE_CACHE.max_mb

    @property
    def metainfo(self) -> dict:
        """The wrapped dataset's."""
        return self.dataset.metainfo

    def preload_images(self) -> None:
        """Fill the image cache of every dataset that has one."""
        for dataset in list_leaf_datasets(self.dataset):
            if hasattr(dataset, "preload_images"):
                dataset.preload_images()

    def __len__(self) -> int:
        return len(self.dataset)

    def __getitem__(self, key: SampleKey) -> Any:
        if (worker := get_worker_info()) and multiprocessing.get_start_method() != "fork":
            IMAGE_CACHE.resize(self._cache_mb / worker.num_workers)  # as on Windows, each worker fills its own cache
        np.random.seed(key.seed)  # the generator that our transforms and the toolboxes' use
        TRAINING_PROGRESS.set(key.progress)
        return self.dataset[key.image_index]


@DATA_SAMPLERS.register_module()
class SeededSampler(Sampler):
    """An infinite stream of shuffled epochs, partitioned among the ranks.

    The training loop sets ``first_step``, ``batch_size`` and ``progress_at``.

    Args:
        dataset: The dataset to sample.
        seed: The run's seed.
        weights: For a ``ConcatDataset``, the relative number of samples from each of its datasets.
    """

    def __init__(self, dataset: Any, seed: int, weights: Sequence[float] | None = None) -> None:
        self.num_images, self.seed = len(dataset), seed
        self.first_step, self.batch_size = 0, 1
        self.progress_at = lambda step: 0.0
        self.probabilities = None
        if weights is not None:
            sizes = [len(child) for child in dataset.dataset.datasets]
            self.probabilities = np.repeat(np.divide(weights, sizes) / sum(weights), sizes)

    def __len__(self) -> int:
        return self.num_images

    def _sample_epoch(self, epoch: int) -> tuple[np.ndarray, np.ndarray]:
        rng = np.random.default_rng([self.seed, epoch])
        if self.probabilities is None:
            indices = rng.permutation(self.num_images)
        else:
            indices = rng.choice(self.num_images, self.num_images, p=self.probabilities)
        return indices, rng.integers(2**32, size=self.num_images)

    def __iter__(self) -> Iterator[SampleKey]:
        rank, world_size = get_dist_info()
        sampled_epoch = -1
        for step in count(self.first_step):
            progress, first = self.progress_at(step), (step * world_size + rank) * self.batch_size
            for position in range(first, first + self.batch_size):
                epoch, offset = divmod(position, self.num_images)
                if epoch != sampled_epoch:
                    (indices, seeds), sampled_epoch = self._sample_epoch(epoch), epoch
                yield SampleKey(int(indices[offset]), int(seeds[offset]), progress)
