"""Loading a trained detector, and running it over a dataset split."""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import batched, chain
from pathlib import Path
from typing import Any, NamedTuple

import torch
from mmengine.config import Config
from mmengine.dataset import DefaultSampler, pseudo_collate
from mmengine.dist import all_gather_object, is_main_process
from mmengine.model import revert_sync_batchnorm
from mmengine.registry import DATASETS, MODELS, init_default_scope
from tqdm import tqdm

from insulator_inspect.structures.roles import normalize_class_name
from insulator_inspect.utils.errors import InputError
from insulator_inspect.utils.parallel import map_with_progress

from .. import registration  # noqa: F401  (the predict command reaches this module before any registration)
from ..compat.device import resolve_device
from ..datasets.annotations.structures import AnnotationSet
from ..datasets.mixing import read_datasets
from ..datasets.spec import DatasetSpec
from ..engine.checkpoint import (
    Checkpoint,
    CheckpointMeta,
    get_checkpoint_classes,
    read_checkpoint,
    select_matching_weights,
)
from ..engine.derived_config import DerivedConfig, apply_derived_config, check_image_size
from ..engine.lineage import find_seen_datasets
from ..engine.multiscale import build_multiscale_predictor
from ..engine.precision import disable_malloc_trim, optimize_model
from ..engine.stored_run import find_training_data
from ..evaluation.matching import EvaluationSample
from ..evaluation.metric import convert_data_sample
from ..model_zoo import resolve_model
from .toolbox_config import load_inference_config
from .training_data import resolve_model_datasets
from .tta import add_flipped_view, build_tta

DECODE_BATCH_SIZE = 32


class SplitPredictions(NamedTuple):
    """A detector's output on a dataset split.

    Attributes:
        data_samples: ``DetDataSample.to_dict`` of each image, on the CPU, in dataset order.
        fps: Images per second of one process at batch size 1, from resized pixels to boxes.
    """

    data_samples: list[dict]
    fps: float


def _load_samples(dataset: Any, indices: Sequence[int]) -> Iterator[dict]:
    """Decode on all cores, but never while the network runs, since its time is measured."""
    for chunk in batched(indices, DECODE_BATCH_SIZE, strict=False):
        yield from map_with_progress(dataset.__getitem__, chunk, "Reading")


def build_model(cfg: Config) -> Any:
    """Build ``cfg.model`` in the config's scope, for a single process."""
    init_default_scope(cfg.default_scope)
    return revert_sync_batchnorm(MODELS.build(cfg.model))


def _restore_derived_config(cfg: Config, checkpoint: Checkpoint, checkpoint_path: Path) -> DerivedConfig:
    """Take it from the checkpoint, or from the config if a toolbox's own script wrote the checkpoint."""
    if stored := checkpoint["meta"].get("fitted"):
        derived_config = DerivedConfig(**stored)
        return derived_config.with_data_paths(find_training_data(derived_config, Path(cfg.filename), checkpoint_path))
    dataset = cfg.test_dataloader.dataset
    classes = [normalize_class_name(name) for name in get_checkpoint_classes(checkpoint) or dataset.metainfo.classes]
    data_root = str(Path(dataset.data_root).resolve())
    return DerivedConfig(Path(cfg.filename).stem, data_root, data_root, classes, cfg.image_size, policy={})


@dataclass
class TrainedDetector:
    """An MMDetection model in eval mode, with the config and the checkpoint metadata that it was loaded from."""

    cfg: Config
    model: Any
    meta: CheckpointMeta
    derived_config: DerivedConfig
    checkpoint_path: Path

    @classmethod
    def load(
        cls,
        config: str | Path,
        checkpoint: str | Path | None = None,
        cfg_options: dict[str, Any] | None = None,
        device: str | None = None,
    ) -> TrainedDetector:
        """Load a model. The checkpoint supplies the classes, anchors and image size.

        Args:
            config: A config file, including a stock MMDetection or MMYOLO one, or the name of a shipped config.
            checkpoint: A checkpoint file. None if ``config`` is a name in the model zoo.
            cfg_options: Settings to override, as ``--cfg-options`` takes them.
            device: ``cpu``, ``cuda``, ``cuda:N`` or ``mps``. The default is CUDA if there is a GPU, and else the CPU.

        Raises:
            InputError: A file is missing or invalid, or the checkpoint does not match the config.
        """
        target_device = resolve_device(device)
        config, checkpoint_path = resolve_model(config, checkpoint)
        cfg, content = load_inference_config(config, cfg_options), read_checkpoint(checkpoint_path)
        derived_config = _restore_derived_config(cfg, content, checkpoint_path)
        derived_config.image_size = (cfg_options or {}).get("image_size", derived_config.image_size)
        derived_config.seen_datasets = find_seen_datasets(checkpoint_path, content["meta"], Path(cfg.filename))
        apply_derived_config(cfg, derived_config)
        check_image_size(cfg)
        try:
            model = build_model(cfg)
        except (AssertionError, KeyError, TypeError, ValueError) as error:
            raise InputError(f"{cfg.filename}: cannot be built for {checkpoint_path} ({error})") from error
        weights = content["state_dict"]
        all_names = weights.keys() | model.state_dict().keys()
        if mismatched_names := sorted(all_names - select_matching_weights(model, weights).keys()):
            raise InputError(
                f"{checkpoint_path}: was not trained with {cfg.filename} ({mismatched_names[0]} differs); "
                "give the config.py in its run directory"
            )
        model.load_state_dict(weights)
        model.eval()
        disable_malloc_trim()
        return cls(cfg, optimize_model(model).to(target_device), content["meta"], derived_config, checkpoint_path)

    @property
    def device(self) -> torch.device:
        """The device that the model is on."""
        return next(self.model.parameters()).device

    def get_stored_thresholds(self) -> list[float] | None:
        """Return each class's score threshold from validation, or None if the checkpoint has none."""
        thresholds = self.meta.get("thresholds")
        return [thresholds[name] for name in self.derived_config.classes] if thresholds else None

    def read_annotations(self, dataset_spec: DatasetSpec) -> tuple[AnnotationSet, dict[str, Any]]:
        """Return the annotations, and the dataset options with which ``predict`` reads the same ones.

        By default they are the union of all training datasets; see ``resolve_model_datasets``.
        """
        datasets = resolve_model_datasets(self.derived_config, dataset_spec)
        annotations = read_datasets(datasets)
        annotations.check_valid()
        return annotations, dict(datasets[0], extra_datasets=datasets[1:])

    @torch.no_grad()
    def predict_split(
        self,
        dataset_options: dict[str, Any],
        tta: bool = False,
        on_sample: Callable[[dict, dict], None] | None = None,
        full_frame: bool = False,
    ) -> SplitPredictions:
        """Run the model on each image of a split, at batch size 1. Distributed ranks divide the images.

        Args:
            dataset_options: Overrides for ``test_dataloader.dataset``: ``split``, and those of ``read_annotations``.
            tta: Whether to use test-time augmentation.
            on_sample: Called with the data sample and the input batch of each image of this rank.
            full_frame: Use one pass even if the model has a detail scale, which otherwise runs it as inspection does.
        """
        if tta and self.derived_config.max_detail_scale > 1 and not full_frame:
            raise InputError(f"--tta: {self.checkpoint_path} has a detail scale, so it is tested on several views")
        predictor = None if tta else build_multiscale_predictor(self.model, self.cfg.fitted, full_frame)
        model, tta_pipeline = build_tta(Path(self.cfg.filename), self.model) if tta else (self.model, None)
        pipeline = tta_pipeline or self.cfg.test_dataloader.dataset.pipeline
        dataset = DATASETS.build({**self.cfg.test_dataloader.dataset, "pipeline": pipeline, **dataset_options})

        def collate_sample(sample: dict) -> dict:
            return pseudo_collate([add_flipped_view(sample) if tta and not tta_pipeline else sample])

        model.test_step(collate_sample(dataset[0]))  # warm-up
        indices = list(DefaultSampler(dataset, shuffle=False, seed=0))  # padded to one length on all ranks
        samples, data_samples, seconds = _load_samples(dataset, indices), [], 0.0
        disable_bar = None if is_main_process() else True
        for sample in tqdm(samples, dataset.split, len(indices), leave=False, unit="image", disable=disable_bar):
            batch = collate_sample(sample)
            start_time = time.perf_counter()
            output = predictor(batch["data_samples"][0]) if predictor else model.test_step(batch)[0]
            data_samples.append(output.cpu().to_dict())  # the copy waits for a GPU
            seconds += time.perf_counter() - start_time
            if on_sample:
                on_sample(data_samples[-1], batch)
        interleaved = chain.from_iterable(zip(*all_gather_object(data_samples), strict=True))
        return SplitPredictions(list(interleaved)[: len(dataset)], len(indices) / seconds)

    def predict(self, full_frame: bool = False, **dataset_options: Any) -> tuple[list[EvaluationSample], float]:
        """Return the results of ``predict_split`` as evaluation samples, and the images per second."""
        data_samples, fps = self.predict_split(dataset_options, full_frame=full_frame)
        return [convert_data_sample(sample, self.derived_config.multi_labels) for sample in data_samples], fps
