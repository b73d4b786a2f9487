"""``insulator test``. The stored run is used because it is trained well enough for its metrics to be far from 0."""

import json
import pickle
import re
import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
from helpers import REPO, read_error_line, run_insulator, run_python, train_narrow
from mmengine.config import Config
from mmengine.dataset import pseudo_collate
from mmengine.registry import DATASETS
from mmengine.runner import Runner

from insulator_plugin.apis import TrainedDetector, evaluate_checkpoint
from insulator_plugin.apis.tta import add_flipped_view
from insulator_plugin.datasets.splits import sufficiency
from insulator_plugin.engine.checkpoint import read_checkpoint, write_shared_checkpoint
from insulator_plugin.model_zoo import MODEL_ZOO, ModelSource

MODEL = ["run/config.py", "run/best.pth"]


def read_json(path):
    return json.loads(Path(path).read_text())


def read_pickle(path):
    return pickle.loads(Path(path).read_bytes())


def get_stored_map50():
    return read_json("rows/ac_yolo_s.json")["splits"]["test"]["mAP50"]


def test_metrics_equal_those_of_validation_in_training(stored_files, monkeypatch):
    monkeypatch.setattr(sufficiency, "MIN_VAL_IMAGES", 1)
    monkeypatch.setattr(sufficiency, "MIN_VAL_BOXES", 1)
    arguments = ["--data", "split", "--weights", "run/best.pth", "--image-size", 160, "--work-dir", "tuned"]
    assert train_narrow(*arguments, options=["train_cfg.validations=1", "optim_wrapper.optimizer.lr=0.0001"]) == 0
    metrics, directory, *_ = evaluate_checkpoint("tuned/config.py", "tuned/last.pth", split="val")
    validation = read_json("tuned/history.json")[-1]
    for key in ("mAP50", "mAP50-95", "F1"):
        assert metrics[key] == validation[key] > 5
    assert metrics["classes"]["insulator"]["threshold"] == validation["threshold/insulator"]
    assert read_json(directory / "metrics.json") == metrics
    for name in ("pr_curves.png", "confusion_matrix.png", "worst.jpg"):
        assert cv2.imread(directory / name).std() > 10


def test_boxes_are_in_pixels_of_the_full_image(stored_files):
    detector = TrainedDetector.load(*MODEL, {"image_size": 128})
    sample = DATASETS.build(detector.cfg.test_dataloader.dataset)[0]
    assert sample["inputs"].shape == (3, 128, 128)
    with torch.no_grad():
        data = detector.model.data_preprocessor(pseudo_collate([sample]))
        unscaled = detector.model.predict(data["inputs"], data["data_samples"], rescale=False)[0].pred_instances
    expected = (unscaled.bboxes[0].numpy() * np.tile([160 / 128, 128 / 102], 2)).clip(0, [160, 128, 160, 128])
    assert detector.predict()[0][0].xyxy[0] == pytest.approx(expected, abs=0.01)


def test_leak_is_reported_with_the_metrics_without_it(stored_files, synthetic_dataset, capsys):
    shutil.copytree(synthetic_dataset, "leaky")
    for kind, suffix in (("images", "jpg"), ("labels", "txt")):
        shutil.copy(f"leaky/{kind}/train/train000.{suffix}", f"leaky/{kind}/test/other.{suffix}")
    assert run_insulator("test", *MODEL, "--data", "leaky", "--work-dir", "out") == 0
    assert "Leakage: 1 of the 5" in capsys.readouterr().out
    assert read_json("out/metrics.json")["without_leaks"]["photos"] == 4


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["yolov5_s", "run/best.pth"], "was not trained with"),
        (["no_such", "run/best.pth"], "no such config"),
        (["yolov5_s"], "needs a .pth checkpoint"),
        ([*MODEL, "--split", "seen"], "has no split named 'seen'"),
        ([*MODEL, "--rename", "insulator=string"], "but the model has"),
        ([*MODEL, "--out", "out.json"], "--out must end in .pkl"),
        ([*MODEL, "--launcher", "pytorch"], "torchrun"),
        ([*MODEL, "--cfg-options", "test_evaluator.type=NoSuchMetric"], "test_evaluator cannot be built"),
        (["model.onnx", "--tta"], "--tta applies to one checkpoint"),
        (["run", "--show-dir", "drawn"], "--show-dir applies to one checkpoint"),
    ],
)
def test_invalid_input_is_refused(arguments, message, stored_files, capsys):
    assert run_insulator("test", *arguments, "--work-dir", "out") == 2
    assert message in read_error_line(capsys)


def test_test_evaluator_is_run_and_agrees_with_our_map(stored_files, capsys):
    evaluator = "test_evaluator = [dict(type='mmdet.CocoMetric'), dict(type='mmdet.VOCMetric', eval_mode='area')]\n"
    Path("run/config.py").write_text(Path("run/config.py").read_text() + evaluator)
    assert run_insulator("test", *MODEL, "--work-dir", "out") == 0
    metrics = read_json("out/metrics.json")
    assert metrics["mAP50"] > 30
    assert 100 * metrics["test_evaluator"]["coco/bbox_mAP_50"] == pytest.approx(metrics["mAP50"], abs=0.1)
    assert 100 * metrics["test_evaluator"]["pascal_voc/mAP"] == pytest.approx(metrics["mAP50"], abs=10)
    assert "test_evaluator: coco/bbox_mAP" in capsys.readouterr().out


def test_show_dir_and_out_cover_every_image(stored_files):
    assert run_insulator("test", *MODEL, "--work-dir", "out", "--show-dir", "drawn", "--out", "p.pkl") == 0
    samples, predictions = TrainedDetector.load(*MODEL).predict()[0], read_pickle("p.pkl")
    assert len(samples) == 6
    for sample, prediction in zip(samples, predictions, strict=True):
        assert prediction["img_path"] == sample.path
        assert "gt_instances" not in prediction
        np.testing.assert_allclose(prediction["pred_instances"]["bboxes"], sample.xyxy)
        assert cv2.imread(f"out/drawn/{Path(sample.path).name}").shape == (512 + 4, 2 * (640 + 4), 3)


def test_flipped_view_keeps_the_padding_on_the_right(stored_files):
    detector = TrainedDetector.load(*MODEL)
    pipeline = DATASETS.build(detector.cfg.test_dataloader.dataset).pipeline
    image = cv2.imread("data/images/train/train000.jpg")[:, :100]
    image = np.vstack([image, image[:32]])
    samples = [
        pipeline(dict(img=view, ori_shape=(160, 100), img_id=0, img_path="")) for view in (image, image[:, ::-1])
    ]
    assert samples[0]["inputs"].shape == (3, 160, 128)
    assert torch.equal(add_flipped_view(samples[0])["inputs"][1], samples[1]["inputs"])


def test_tta_merges_both_views_with_the_configured_model(stored_files):
    assert run_insulator("test", *MODEL, "--tta", "--out", "p.pkl") == 0
    metrics = read_json("run/scores/best-test-tta/metrics.json")
    assert metrics["tta"] is True
    assert 0 < abs(metrics["mAP50"] - get_stored_map50()) < 15
    settings = """
tta_model = dict(type='mmdet.DetTTAModel', tta_cfg=dict(nms=dict(type='nms', iou_threshold=0.5), max_per_img=2))
tta_pipeline = [
    dict(type='LoadImageFromFile'),
    dict(type='TestTimeAug', transforms=[
        [dict(type='mmdet.Resize', scale=(320, 256))],
        [dict(type='mmdet.RandomFlip', prob=1.0)],
        [dict(type='LoadBoxes')],
        [dict(type='mmdet.PackDetInputs')],
    ]),
]
"""
    Path("run/config.py").write_text(Path("run/config.py").read_text() + settings)
    assert run_insulator("test", *MODEL, "--tta", "--out", "p.pkl") == 0
    predictions = read_pickle("p.pkl")
    assert {(sample["img_shape"], len(sample["pred_instances"]["scores"])) for sample in predictions} == {
        ((256, 320), 2)
    }


def test_two_ranks_give_the_single_process_metrics(stored_files):
    path = Path("split/splits.csv")
    path.write_text(path.read_text().replace(",train", ",test", 1))  # an odd count, so that the sampler pads
    expected = evaluate_checkpoint(*MODEL, work_dir="single").metrics
    launcher = ["-m", "torch.distributed.launch", "--nproc-per-node", 2, "--standalone", REPO / "tools/test.py"]
    options = ["--launcher", "pytorch", "--work-dir", "out", "--cfg-options", "test_evaluator.choose_thresholds=True"]
    assert run_python(*launcher, *MODEL, *options).count("Saved in out") == 1
    metrics = read_json("out/metrics.json")
    assert metrics["photos"] == expected["photos"] == 7
    assert metrics["mAP50-95"] == metrics["test_evaluator"]["mAP50-95"] == pytest.approx(expected["mAP50-95"], abs=0.01)


def test_zoo_model_in_16_bits_works_by_name(stored_files, monkeypatch):
    write_shared_checkpoint(Path("run/best.pth"), checkpoint_path := stored_files / "package/tiny.pth")
    monkeypatch.setitem(MODEL_ZOO, "tiny", ModelSource("run/config.py", checkpoint_path))
    assert run_insulator("test", "tiny", "--data", "split") == 0
    (metrics_path,) = Path("work_dirs/scores").glob("tiny*test/metrics.json")
    assert read_json(metrics_path)["mAP50"] == pytest.approx(get_stored_map50(), abs=1)
    assert run_insulator("predict", "tiny", "flight/no_gps.jpg", "--out", "out") == 0
    assert run_insulator("heatmap", "tiny", "flight/no_gps.jpg", "--out", "out") == 0
    assert run_insulator("export", "tiny", "--data", "split", "--out", "tiny.onnx") == 0
    assert read_checkpoint("tiny")["meta"]["thresholds"] == read_checkpoint("run/best.pth")["meta"]["thresholds"]
    assert list(Path("package").iterdir()) == [Path("package/tiny.pth")]


@pytest.mark.parametrize("source", sorted(set(MODEL_ZOO.values())), ids=lambda source: source.config)
def test_shipped_checkpoint_loads_with_its_config(source):
    assert TrainedDetector.load(source.config).get_stored_thresholds()


def test_documented_stock_config_is_tested_and_exported(synthetic_dataset, capsys):
    assert run_insulator("dataset", "convert", synthetic_dataset, "--to", "coco", "--out", "data/coco") == 0
    text = re.search(r"```python\n(# my_yolov5.py.*?)```", (REPO / "docs/plugin.md").read_text(), re.DOTALL)[1]
    Path("my_yolov5.py").write_text(text)
    cfg = Config.fromfile("my_yolov5.py", format_python_code=False)
    widths = {f"model.{part}.widen_factor": 0.125 for part in ("backbone", "neck", "bbox_head.head_module")}
    cfg.merge_from_dict({**widths, "work_dir": "out", "train_cfg.max_epochs": 1, "val_cfg": None})
    cfg.update(val_dataloader=None, val_evaluator=None)
    cfg.train_dataloader.update(batch_size=4, num_workers=0, persistent_workers=False)
    cfg.train_dataloader.dataset.pipeline[2].img_scale, cfg.train_dataloader.dataset.pipeline[3].border = (
        (64, 64),
        (-32, -32),
    )
    Runner.from_cfg(cfg).train()

    assert TrainedDetector.load("my_yolov5.py", "out/epoch_1.pth", widths).derived_config.image_size == 640
    options = ["--image-size", 128, "--cfg-options", *(f"{key}={value}" for key, value in widths.items())]
    assert run_insulator("test", "my_yolov5.py", "out/epoch_1.pth", *options) == 0
    metrics = read_json("out/scores/epoch_1-test/metrics.json")
    assert (metrics["photos"], len(metrics["xi"])) == (4, 2)
    assert list(metrics["classes"]) == ["pollution-flashover", "broken", "insulator"]
    assert "coco/bbox_mAP" in metrics["test_evaluator"]
    assert run_insulator("export", "my_yolov5.py", "out/epoch_1.pth", "--out", "model.onnx", *options) == 0
    assert run_insulator("test", "my_yolov5.py", "out/epoch_1.pth", "--cfg-options", "max_epochs=1") == 2
    assert "--cfg-options max_epochs" in read_error_line(capsys)


def test_stock_config_gives_the_metrics_of_the_same_weights(stored_files):
    cfg, checkpoint = Config.fromfile("run/config.py", format_python_code=False), read_checkpoint("run/best.pth")
    dataset = dict(data_root="split", pipeline=[dict(type="LetterResize", scale=(160, 160))])
    settings = dict(default_scope="mmyolo", model=cfg.model.to_dict(), val_dataloader=dict(dataset=dataset))
    Path("stock.py").write_text("".join(f"{key} = {value!r}\n" for key, value in settings.items()))
    classes = [name.title() for name in checkpoint["meta"]["dataset_meta"]["classes"]]
    torch.save(dict(meta=dict(dataset_meta=dict(classes=classes)), state_dict=checkpoint["state_dict"]), "stock.pth")
    assert evaluate_checkpoint("stock.py", "stock.pth").metrics["mAP50"] == pytest.approx(get_stored_map50(), abs=0.05)
