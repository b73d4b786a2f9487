"""Configs that release 0.1.0 stored, or that were written for it."""

from pathlib import Path

from mmengine.config import Config
from stored_formats.fixtures import FIXTURE_DIRECTORY

from insulator_plugin.apis.config import load_config
from insulator_plugin.engine.migration import migrate_run_config


def test_stored_config_gets_the_current_hooks_and_migrates_only_once():
    cfg, current = Config.fromfile(FIXTURE_DIRECTORY / "run/config.py"), load_config("ac_yolo_s")
    migrate_run_config(cfg)
    assert cfg.train_cfg == {**current.train_cfg, "max_epochs": 300}
    del current.default_hooks["distillation"]  # a stored run keeps its own recipe
    assert cfg.default_hooks == {**current.default_hooks, "checkpoint": None}
    migrated = cfg.to_dict()
    migrate_run_config(cfg)
    assert cfg.to_dict() == migrated


def test_either_name_of_max_epochs_overrides_the_inherited_one():
    Path("a.py").write_text("_base_ = 'insulator_plugin::ac_yolo_s'\ntrain_cfg = dict(epochs=5)\n")
    Path("b.py").write_text(f"_base_ = '{FIXTURE_DIRECTORY}/run/config.py'\ntrain_cfg = dict(max_epochs=5)\n")
    for cfg in load_config("a.py"), load_config("b.py"):
        assert cfg.train_cfg == dict(type="ScheduledTrainLoop", max_epochs=5, minutes=None, validations=20)
