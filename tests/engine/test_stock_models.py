"""A toolbox's config with nothing but the shared recipe."""

import functools
import threading
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import pytest
import torch

from insulator_inspect import InputError
from insulator_plugin.apis import load_config
from insulator_plugin.engine.checkpoint import read_checkpoint


def load_stock_config(base):
    Path("stock.py").write_text(
        f"_base_ = [{base!r}, 'insulator_plugin::_base_/recipe.py']\nglobals().update(_base_.recipe)"
    )
    return load_config("stock.py")


def test_p6_model_is_padded_to_its_stride():
    cfg = load_stock_config("mmyolo::yolov5/yolov5_n-p6-v62_syncbn_fast_8xb16-300e_coco.py")
    assert (cfg.model.data_preprocessor.type, cfg.model.data_preprocessor.pad_size_divisor) == (
        "mmdet.DetDataPreprocessor",
        64,
    )


def test_ssd_gets_squares_of_its_size():
    cfg = load_stock_config("mmdet::ssd/ssd512_coco.py")
    for transform in (
        cfg.train_dataloader.dataset.pipeline[0].stages[0].transforms[-1],
        cfg.val_dataloader.dataset.pipeline[1],
    ):
        assert (cfg.image_size, transform.image_size, transform.square) == (512, 512, True)


def test_helper_variable_named_image_size_is_no_conflict():
    assert load_stock_config("mmdet::atss/atss_r18_fpn_8xb8-amp-lsj-200e_coco.py").image_size == 640


def test_model_that_needs_masks_is_refused():
    with pytest.raises(InputError, match="has mask_head, but the data has only boxes"):
        load_stock_config("mmdet::mask_rcnn/mask-rcnn_r50_fpn_1x_coco.py")


def test_load_from_may_be_a_url(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCH_HOME", str(tmp_path / "torch"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    torch.save({"weight": torch.ones(2)}, "start.pth")
    with HTTPServer(("127.0.0.1", 0), functools.partial(SimpleHTTPRequestHandler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        try:
            assert read_checkpoint(f"{url}/start.pth")["state_dict"]["weight"].tolist() == [1, 1]
            with pytest.raises(InputError, match="cannot be downloaded"):
                read_checkpoint(f"{url}/missing.pth")
        finally:
            server.shutdown()
