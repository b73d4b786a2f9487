"""Which runs retain their starting model's outputs, and where."""

from pathlib import Path

import pytest
import torch

from insulator_plugin.apis import TrainedDetector, load_config
from insulator_plugin.datasets.annotations.structures import ImageAnnotation
from insulator_plugin.engine import inversion
from insulator_plugin.engine.checkpoint import read_checkpoint
from insulator_plugin.engine.derived_config import DerivedConfig
from insulator_plugin.engine.fine_tuning import adapt_recipe, plan_retention
from insulator_plugin.engine.hooks.retention import select_retained_scores
from insulator_plugin.models.dense_heads.targets import IGNORED_REGION, OBJECT, Targets, flatten_levels


def test_only_labels_and_checked_background_overrule_the_starting_model():
    rows = [(OBJECT, 1, 0, 0, 10, 10), (IGNORED_REGION, 1, 10, 0, 20, 10), (OBJECT, 0, 40, 0, 50, 10)]
    points_xy = torch.tensor([(x, 5.0) for x in range(5, 50, 10)])
    scores = torch.tensor([0.01, 0.9, 0.9, 0.01, 0.01])[None, :, None].expand(1, 5, 3)
    targets, is_defect = Targets.unpack(torch.tensor([rows]).float()), torch.tensor([False, True, True])
    assert select_retained_scores(scores, points_xy, targets, is_defect)[0].tolist() == [
        [True, False, False],  # a labeled defect
        [True, True, False],  # unchecked for class 1
        [True, False, False],  # checked background with high scores
        [True, True, True],  # checked background with low scores
        [False, True, True],  # a labeled insulator
    ]


@pytest.mark.parametrize(
    ("config", "name", "image_count", "has_report", "expected"),
    [
        ("inspector_slim", "broken", 40, False, True),
        ("inspector_slim", "broken", 900, True, True),
        ("inspector_slim", "broken", 900, False, False),
        ("inspector_slim", "truck", 40, False, False),
        ("inspector_slim_distill", "broken", 40, False, False),
        ("inspector", "broken", 40, False, False),  # another network than the checkpoint's
    ],
)
def test_small_fine_tune_retains_boxes_and_their_scales(config, name, image_count, has_report, expected):
    checkpoint, records = read_checkpoint("inspector_slim"), [ImageAnnotation(Path("a.jpg"), (9, 9))] * image_count
    derived_config = DerivedConfig(config, "", "", [name], 640, box_sizes={name: 3.0}, detail_scale=4.0)
    plan_retention(load_config(config), derived_config, records, checkpoint, has_report)
    initial = checkpoint["meta"]["fitted"]
    expected_scales = (initial["box_sizes"][name], initial["detail_scale"]) if expected else (3.0, 4.0)
    assert ("boxes" in derived_config.retained_outputs) == expected
    assert (derived_config.box_sizes[name], derived_config.detail_scale) == expected_scales


@pytest.mark.parametrize(
    ("overrides", "is_rate_lowered", "stage_count"),
    [
        ({}, True, 1),
        ({"optim_wrapper.optimizer.lr": 0.01}, False, 1),
        ({"train_dataloader.dataset.pipeline.0.stages.1.end_progress": 0.5}, True, 3),
    ],
)
def test_options_take_precedence_over_the_fine_tuning_recipe(overrides, is_rate_lowered, stage_count):
    adapt_recipe(cfg := load_config("inspector", overrides), overrides)
    assert (cfg.default_hooks.retention.lr_mult < 1) == is_rate_lowered
    assert len(cfg.train_dataloader.dataset.pipeline[0].stages) == stage_count


def test_inversion_generates_an_image_of_each_class(monkeypatch):
    monkeypatch.setattr(inversion, "IMAGE_COUNT", 2)
    torch.manual_seed(0)
    detector = TrainedDetector.load("inspector_slim")
    model = detector.model.requires_grad_(False)
    labels = [detector.derived_config.classes.index(name) for name in ("insulator", "missing-disc")]
    images = inversion.invert_detector(model, labels, 30)
    scores = flatten_levels(model.bbox_head(model.extract_feat(images))[0]).sigmoid().amax(1)
    assert scores.argmax(1).tolist() == labels and scores.amax(1).min() > 0.3
