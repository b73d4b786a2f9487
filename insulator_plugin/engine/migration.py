"""Upgrade the training section of a ``config.py`` that an earlier release stored in a run directory."""

from itertools import product

from mmengine.config import Config

from .derived_config import find_gain_scaled_heads
from .loss_weights import compute_loss_weights

RELEASED_LOSS_GAINS = (
    dict(cls=5.0, bbox=0.05, obj=4.0),
    dict(cls=2.5, bbox=0.05, obj=20.0),
    dict(cls=0.5, bbox=0.05, obj=1.0),
)
RENAMED_TYPES = dict(
    DrawSampler="SeededSampler",
    RandomGlaze="RandomHueRotation",
    RandomWeather="RandomPhotometricDistortion",
    PhotoValLoop="PerImageValLoop",
    PhotoTestLoop="PerImageTestLoop",
    RecentEMA="WindowedEMA",
    EveryParameterConstructor="ShapeGroupedOptimWrapperConstructor",
)


def _rename_type(component: object, key: str) -> None:
    """Replace a former registry name under ``key``, if ``component`` is a config that has one."""
    if isinstance(component, dict) and component.get(key) in RENAMED_TYPES:
        component[key] = RENAMED_TYPES[component[key]]


def _expand_random_window(window: dict) -> dict:
    """Express release 0.1.0's ``RandomWindow`` as tile transforms."""
    horizontal_prob, vertical_prob = window.get("flip", (0.5, 0.0))
    flip = dict(horizontal_prob=horizontal_prob, vertical_prob=vertical_prob, transpose_prob=window.get("turn", 0.0))
    crop = dict(image_size=window["image_size"], square=window.get("square", False))
    stages = []
    for stage in window["stages"]:
        zoom = dict(max_stretch=window.get("stretch", 1.0), zoom_out_prob=stage.get("distant", 0.0))
        transforms = [
            dict(type="SampleTiles", box_centered_prob=window.get("focus", 0.0), mosaic_prob=stage.get("mosaic", 0.0)),
            dict(type="CopyPasteDefect", prob=window.get("graft", 0.0)),
            dict(type="RandomTileZoom", zoom_range=stage["zoom"], **zoom),
            dict(type="RandomTileRotate", prob=window.get("tilt", 0.0)),
            dict(type="RandomTileFlip", **flip),
            dict(type="RandomTileCrop", crop_fraction=stage["window"], **crop),
        ]
        stages.append(dict(end_progress=stage["until"], transforms=transforms))
    return dict(type="ProgressSwitch", stages=stages)


def _split_run_recorder(hooks: dict) -> None:
    """Express release 0.1.0's ``RunRecorder`` as the hooks that replace it."""
    recorder = hooks.get("checkpoint") or {}
    if recorder.get("type") == "RunRecorder":
        hooks.update(
            checkpoint=None,
            batch_preview=dict(type="BatchPreviewHook"),
            history=dict(type="HistoryHook"),
            best_checkpoint=dict(type="BestCheckpointHook"),
            last_checkpoint=dict(type="LastCheckpointHook", interval_seconds=recorder.get("save_every_s", 60)),
        )
        hooks.setdefault("visualization", dict(type="mmdet.DetVisualizationHook"))


def _rename_epochs(cfg: Config) -> None:
    """Rename ``train_cfg.epochs``. If a config has both keys, the one that it did not inherit applies."""
    train_cfg = cfg.get("train_cfg") or {}
    if "epochs" in train_cfg:
        epochs = train_cfg.pop("epochs")
        if not (cfg.get("fitted") and "max_epochs" in train_cfg):
            train_cfg["max_epochs"] = epochs


def _record_derived_loss_weights(cfg: Config) -> None:
    """Add ``fitted.loss_weights``. These runs derived every weight, so only one that no gains explain was edited."""
    if not cfg.get("fitted") or "loss_weights" in cfg.fitted:
        return
    cfg.fitted.loss_weights = {}
    for head, gains in product(find_gain_scaled_heads(cfg), (cfg.loss_gains, *RELEASED_LOSS_GAINS)):
        for key, weight in compute_loss_weights(head, gains, len(cfg.fitted.classes)).items():
            if head[key].get("loss_weight") == weight:
                cfg.fitted.loss_weights[key] = weight


def migrate_run_config(cfg: Config) -> None:
    """Upgrade ``cfg`` in place. A current config does not change."""
    for name in ("train_dataloader", "val_dataloader", "test_dataloader"):
        dataset = (cfg.get(name) or {}).get("dataset", {})
        if cfg.get("fitted") and "policy" not in cfg.fitted and dataset.get("type") == "InsulatorDataset":
            dataset["policy"] = dict(unlabeled="negative", size_mismatch="keep")  # how 0.1.0 read annotations
    loader = cfg.get("train_dataloader") or {}
    dataset = loader.get("dataset", {})
    pipeline = dataset.get("pipeline", [])
    for component in (loader.get("sampler"), *pipeline, cfg.get("val_cfg"), cfg.get("test_cfg")):
        _rename_type(component, "type")
    _rename_type(cfg.get("optim_wrapper"), "constructor")
    _split_run_recorder(cfg.get("default_hooks") or {})
    _rename_epochs(cfg)
    _record_derived_loss_weights(cfg)
    for hook in cfg.get("custom_hooks") or ():
        _rename_type(hook, "ema_type")
    for index, transform in enumerate(pipeline):
        if transform["type"] == "RandomWindow":
            dataset["image_size"] = transform["image_size"]
            pipeline[index] = _expand_random_window(transform)
