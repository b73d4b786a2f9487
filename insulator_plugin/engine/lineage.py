"""What a model inherits from the shipped ones, through its initial weights or its teacher."""

import logging
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from mmengine.config import Config

from insulator_inspect.utils.errors import InputError
from insulator_inspect.utils.files import hash_file

from ..compat.config_bases import list_shipped_configs
from ..datasets.annotations.structures import AnnotationSet
from ..datasets.splits.seen_images import find_teacher_leaks
from ..model_zoo import MODEL_ZOO, get_training_datasets, resolve_checkpoint
from ..models.backbones.imagenet import fetch_weights
from .checkpoint import CheckpointMeta, read_checkpoint
from .derived_config import iterate_nested_dicts
from .initial_weights import IMAGENET_TEACHER, get_distillation_cfg
from .stored_run import read_stored_run

logger = logging.getLogger(__name__)


def find_seen_datasets(
    checkpoint_path: Path, meta: CheckpointMeta, config_path: Path | None = None, descendants: tuple[Path, ...] = ()
) -> list[str]:
    """Return the shipped models' training sets that a checkpoint has learned from, as one of them or through one.

    Args:
        checkpoint_path: The checkpoint.
        meta: Its metadata.
        config_path: Its run's config.py, if that is not beside it. An earlier release's checkpoint needs that file.
        descendants: The checkpoints that were traced back to this one.
    """
    fitted = meta.get("fitted") or {}
    if names := get_training_datasets(checkpoint_path):
        return names
    if fitted.get("seen_datasets") is not None:
        return fitted["seen_datasets"]
    for path in filter(None, [config_path, checkpoint_path.with_name("config.py")]):
        run = read_stored_run(path)
        if run and run.derived_config.get("images_sha256", "") == fitted.get("images_sha256", ""):
            return _merge_seen_datasets(run.weight_sources, (*descendants, checkpoint_path))
    return []


def _merge_seen_datasets(sources: Iterable[str], descendants: tuple[Path, ...] = ()) -> list[str]:
    names: set[str] = set()
    for path in set(map(resolve_checkpoint, sources)) - set(descendants):
        if shipped_names := get_training_datasets(path):
            names.update(shipped_names)
            continue
        with suppress(InputError):  # ImageNet, a URL, a deleted file, or another library's weights
            names.update(find_seen_datasets(path, read_checkpoint(path)["meta"], None, descendants))
    return sorted(names)


def find_inherited_datasets(cfg: Config) -> list[str]:
    """Return the shipped models' training sets that a new run of ``cfg`` learns from, by its weights or its teacher."""
    initializers = [node for node in iterate_nested_dicts(cfg.model) if node.get("type") == "Pretrained"]
    teacher = get_distillation_cfg(cfg).get("teacher")
    sources = [cfg.get("load_from"), teacher, *(node["checkpoint"] for node in initializers)]
    return _merge_seen_datasets(filter(None, sources))


def replace_leaking_teacher(cfg: Config, annotations: AnnotationSet) -> None:
    """Make ImageNet's backbone the teacher in ``cfg``, if its own was trained on an image of val or test."""
    distillation = get_distillation_cfg(cfg)
    if (teacher := distillation.get("teacher")) not in MODEL_ZOO:
        return
    if leaked_paths := find_teacher_leaks(annotations, get_training_datasets(resolve_checkpoint(teacher))):
        logger.warning(
            f"  Leakage: the teacher '{teacher}' was trained on {len(leaked_paths)} of the images in val and test, "
            f"such as {min(leaked_paths).name}. This run distills from the ImageNet backbone instead"
            + (", which has no head for output_weight." if distillation.get("output_weight") else ".")
        )
        distillation["teacher"] = IMAGENET_TEACHER
        distillation.pop("output_weight", None)


def hash_teacher(cfg: Config) -> str:
    """Return the SHA-256 of the teacher's weights file, which is downloaded if necessary, or '' without a teacher."""
    teacher = get_distillation_cfg(cfg).get("teacher")
    if teacher == IMAGENET_TEACHER:
        backbone = Config.fromfile(list_shipped_configs()["inspector"]).model.backbone
        return hash_file(Path(fetch_weights(backbone.init_cfg.repo)))
    return hash_file(resolve_checkpoint(teacher)) if teacher in MODEL_ZOO else ""
