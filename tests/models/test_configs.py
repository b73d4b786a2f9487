"""Every shipped config builds, and one of each detector family trains and predicts."""

from dataclasses import replace

import pytest
import torch
from mmdet.models import SSDVGG, RPNHead
from mmengine.config import Config
from mmengine.dataset import pseudo_collate
from mmengine.logging import MessageHub
from mmengine.optim import build_optim_wrapper
from mmengine.registry import DATASETS
from timm.models import ConvNeXt, MobileNetV3

from insulator_plugin.apis.config import list_shipped_configs, load_config
from insulator_plugin.apis.inference import build_model
from insulator_plugin.datasets.samplers import SampleKey, SeededDataset
from insulator_plugin.engine.derived_config import DerivedConfig, apply_derived_config
from insulator_plugin.engine.eval_loops import predict_with_loss
from insulator_plugin.engine.precision import optimize_model
from insulator_plugin.evaluation.complexity import count_flops, count_parameters
from insulator_plugin.experiments.paper_tables import PAPER_TABLES

# By class count. DSMH's own figures leave out SA-Net's gate vectors: 224 with three levels, 240 with four.
PARAMETERS = {
    "yolov5_s": {3: 7_027_720},
    "inspector": {3: 4_073_665},
    "inspector_slim": {3: 2_395_297},
    "inspector_slim_distill": {3: 2_395_297},
    "yolov5_siou": {3: 7_027_720},
    "yolov5_ciou": {3: 7_027_720},
    "yolov5_awdmsm": {3: 7_398_442},
    "yolov5_attnc3": {3: 7_071_977},
    "yolov5_amfdh": {3: 8_057_624},
    "yolov5_amfdh_silu": {3: 8_057_624 - 9 * 4_496},
    "yolov5_amfdh_hardswish": {3: 8_057_624 - 9 * 4_496},
    "yolov5_amfdh_awdmsm": {3: 8_428_346},
    "yolov5_amfdh_awdmsm_attnc3": {3: 8_472_603},
    "ac_yolo_s": {3: 8_472_603, 2: 8_471_442, 80: 8_562_000},
    "ac_yolo_s_paper": {3: 8_472_603},
    "ac_yolo_s_sgd": {3: 8_472_603},
    "yolox_s": {3: 8_938_456, 80: 8_968_255},
    "yolov7_l": {3: 37_207_344},
    "yolov8_s": {3: 11_136_745},
    "yolov6_s": {3: 20_112_597},
    "rtmdet_s": {3: 8_857_125},
    "ppyoloe_plus_s": {3: 7_618_667},
    "dino": {3: 47_544_177},
    "retinanet": {3: 36_371_327},
    "faster_rcnn": {3: 41_358_431},
    "ssd": {20: 26_285_486},
    "yolov3": {80: 61_949_149},
    "yolov4": {2: 63_943_071, 80: 64_363_101},
    "yolov4_sa": {2: 63_943_407, 80: 64_363_213 + 224},
    "yolov4_4head": {2: 64_973_236, 80: 65_423_452},
    "yolov4_dense": {2: 16_018_879, 80: 16_438_909},
    "yolov4_dense_sa": {2: 16_019_215, 80: 16_439_021 + 224},
    "yolov4_dense_4head": {2: 16_268_244, 80: 16_718_460},
    "dsmh_yolov4": {2: 16_268_604, 80: 16_718_580 + 240},
    "dsmh_yolov4_paper": {2: 16_268_604},
    "mobilenetv1_yolov4": {2: 12_271_999, 80: 12_692_029},
    "mobilenetv2_yolov4": {2: 10_381_119, 80: 10_801_149},
    "mobilenetv3_yolov4": {2: 11_309_039, 80: 11_729_069},
    "mobilenetv3_yolov4_paper": {2: 11_309_039},
    "xu_scse_yolov4": {80: 14_963_517},
}
FAMILIES = "ac_yolo_s dsmh_yolov4 yolov4 xu_scse_yolov4 yolox_s yolov7_l yolov8_s retinanet faster_rcnn yolov3 ssd"
FAMILIES += " yolov6_s rtmdet_s ppyoloe_plus_s"


def build_derived_config(cfg, num_classes):
    return DerivedConfig("test", "", "", [f"class {i}" for i in range(num_classes)], cfg.image_size)


def build_model_without_storage(cfg):
    with torch.device("meta"):
        return build_model(cfg)


def test_every_config_has_a_parameter_count_and_every_table_row_a_config():
    assert list_shipped_configs().keys() == PARAMETERS.keys()
    assert {name for rows in PAPER_TABLES.values() for name in rows} <= set(list_shipped_configs())


@pytest.mark.parametrize("name", list_shipped_configs())
def test_parameter_counts_and_optimizer_groups(name):
    cfg = Config.fromfile(list_shipped_configs()[name])
    model = build_model_without_storage(cfg)
    groups = build_optim_wrapper(model, cfg.optim_wrapper).optimizer.param_groups
    assert sorted(id(p) for g in groups for p in g["params"]) == sorted(
        id(p) for p in model.parameters() if p.requires_grad
    )
    assert {g["weight_decay"] for g in groups if g["params"][0].dim() == 1} == {0}
    default_count = len(cfg.train_dataloader.dataset.metainfo.classes)
    assert {
        module.num_classes
        for module in model.modules()
        if not isinstance(module, RPNHead | SSDVGG | MobileNetV3 | ConvNeXt) and hasattr(module, "num_classes")
    } == {default_count}
    for num_classes, expected in PARAMETERS[name].items():
        apply_derived_config(cfg, build_derived_config(cfg, num_classes))
        assert count_parameters(model if num_classes == default_count else build_model_without_storage(cfg)) == expected


def test_sanet_on_backbone_has_the_same_parameter_count():
    cfg = load_config("dsmh_yolov4", {"model.neck.attention": "sa_on_backbone"})
    assert count_parameters(build_model_without_storage(cfg)) == 16_268_604


@pytest.mark.parametrize(("name", "side", "gflops"), [("yolov5_s", 640, 15.8), ("ac_yolo_s", 640, 21.6)])
def test_flops(name, side, gflops):
    model = build_model(load_config(name))
    model.eval()
    assert count_flops(model, side) / 1e9 == pytest.approx(gflops, rel=0.01)


# bf16 is slow on a CPU that lacks it, so only three configs use it.
@pytest.mark.parametrize(
    ("name", "precision"),
    [(name, "OptimWrapper") for name in FAMILIES.split()]
    + [("ac_yolo_s", "Bf16OptimWrapper"), ("inspector", "Bf16OptimWrapper"), ("dino", "Bf16OptimWrapper")],
)
def test_each_family_steps_and_predicts(name, precision, synthetic_dataset):
    cfg = load_config(name, {"model.backbone.init_cfg": None})
    if "roi_head" in cfg.model:  # fewer RoIs
        cfg.model.train_cfg.rcnn.sampler.num = cfg.model.test_cfg.rpn.max_per_img = 16
    if name == "dino":  # fewer layers, and still more queries than a crop has cells
        cfg.model.encoder.num_layers = cfg.model.decoder.num_layers = 1
        cfg.model.update(num_queries=200, backbone=dict(depth=18), neck=dict(in_channels=[128, 256, 512]))
    if name == "yolov6_s":
        for part in (cfg.model.backbone, cfg.model.neck, cfg.model.bbox_head.head_module):
            part.widen_factor = 0.125
    MessageHub.get_current_instance().update_info("epoch", 0)  # YOLOv6 and PP-YOLOE choose their assigner by it
    classes, size = (synthetic_dataset / "classes.txt").read_text().split(), 300 if name == "ssd" else 96
    apply_derived_config(
        cfg, replace(build_derived_config(cfg, 3), classes=classes, data_root=str(synthetic_dataset), image_size=size)
    )
    torch.manual_seed(0)
    model = optimize_model(build_model(cfg))
    model.init_weights()
    model.train()
    optimizer = build_optim_wrapper(
        model,
        {
            **cfg.optim_wrapper,
            "type": precision,
            "optimizer": dict(type="SGD", lr=1e-3 if name == "ppyoloe_plus_s" else 1e-5),
        },
    )
    before = [p.detach().clone() for p in model.parameters() if p.dim() == 1]
    dataset = DATASETS.build(cfg.train_dataloader.dataset)
    losses = model.train_step(
        pseudo_collate([SeededDataset(dataset)[SampleKey(i, i, 1.0)] for i in range(1 if name == "ssd" else 2)]),
        optimizer,
    )
    assert {loss.dtype for loss in losses.values()} == {torch.float32}
    assert 0 < losses["loss"] < torch.inf
    assert not torch.equal(torch.cat(before), torch.cat([p for p in model.parameters() if p.dim() == 1]))

    model.eval()
    for module in model.modules():  # an untrained model would have no box above the thresholds
        if test_cfg := getattr(module, "test_cfg", None):
            test_cfg.update({key: 0 for key in ("score_thr", "conf_thr") if key in test_cfg})
    with torch.no_grad():
        (sample,), loss = predict_with_loss(model, pseudo_collate([DATASETS.build(cfg.val_dataloader.dataset)[0]]))
    assert loss > 0
    assert sample.ori_shape == (130, 200)
    assert len(sample.pred_instances) > 0
    assert sample.pred_instances.bboxes.isfinite().all()
    assert (sample.pred_instances.labels < 3).all()
    assert count_flops(model, size) > 0
