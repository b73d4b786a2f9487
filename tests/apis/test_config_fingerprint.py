"""Which edits of a config, an option or a module count as the user's change, and which as an upgrade."""

import shutil
from pathlib import Path

import pytest
from helpers import write_files
from mmengine.registry import MODELS

from insulator_plugin.apis.config import load_config
from insulator_plugin.apis.config_fingerprint import compute_config_fingerprint, describe_config_change
from insulator_plugin.apis.shipped_edits import hash_edited_configs, write_shipped_hashes
from insulator_plugin.compat import config_bases

BASE = "_base_ = 'insulator_plugin::yolov5_s'\n"


def fingerprint(config="mine.py", options=None):
    return compute_config_fingerprint(load_config(config, options), options or {})


def describe_change(old, *arguments):
    return describe_config_change(old, fingerprint(*arguments), lambda key: False)


def replace_text(path, old, new):
    assert old in Path(path).read_text()
    Path(path).write_text(Path(path).read_text().replace(old, new))


@pytest.fixture
def checkout(monkeypatch):
    """Return a copy of configs/, which takes its place."""
    directory = shutil.copytree(config_bases.CONFIG_DIRECTORY, Path("configs").resolve())
    monkeypatch.setattr(config_bases, "CONFIG_DIRECTORY", directory)
    return directory


@pytest.fixture
def upgrade(checkout):
    """Return a function that releases another recipe."""

    def change_recipe():
        with open(checkout / "_base_/recipe.py", "a") as file:
            file.write("recipe['optim_wrapper']['optimizer']['lr'] = 0.123\nrecipe['train_cfg']['validations'] = 7\n")
        write_shipped_hashes(config_bases.list_product_files())

    return change_recipe


def test_every_config_is_recorded_as_shipped():
    paths, hint = sorted(config_bases.CONFIG_DIRECTORY.rglob("*.py")), "to ship the change, run tools/hash_configs.py"
    assert sorted(config_bases.list_product_files()) == paths, hint
    assert hash_edited_configs(paths) == {}, hint


@pytest.mark.parametrize(
    ("config", "name", "old_text", "new_text", "expected"),
    [
        ("ac_yolo_s", "ac_yolo_s.py", "loss_bbox=_base_.siou,", "", "loss_bbox.type was 'SIoU' and is now 'IoULoss'"),
        ("ac_yolo_s", "_base_/yolov5.py", "=_base_.loss_gains.obj", "=3", "was 20 and is now exactly 3"),
        ("mine.py", "_base_/recipe.py", "lr=0.004", "lr=0.01", "optim_wrapper.optimizer.lr was 0.004 and is now 0.01"),
    ],
)
def test_edit_of_a_shipped_config_is_a_change(checkout, config, name, old_text, new_text, expected):
    Path("mine.py").write_text("_base_ = 'insulator_plugin::ac_yolo_s'")
    shipped, shipped_text = fingerprint(config), (checkout / name).read_text()
    replace_text(checkout / name, old_text, new_text)
    edited = fingerprint(config)
    change = describe_config_change(shipped, edited, lambda key: False)
    assert change.startswith(f"configs/{name} was edited: ")
    assert expected in change
    (checkout / name).write_text(shipped_text)
    assert "was edited" in describe_change(edited, config)


def test_line_endings_comments_and_unrelated_edits_do_not_turn_an_upgrade_into_a_change(checkout, upgrade):
    old = fingerprint("ac_yolo_s")
    upgrade()
    replace_text(checkout / "dsmh_yolov4.py", "model = ", "image_size = 64\nmodel = ")
    for path in checkout.rglob("*.py"):
        path.write_text(path.read_text() + "# A comment.\n", newline="\r\n")
    assert describe_change(old, "ac_yolo_s") is None


@pytest.mark.parametrize(
    ("old_text", "new_text", "expected"),
    [
        ("train_cfg = dict(max_epochs=5)", "train_cfg = dict(max_epochs=6)", "max_epochs was 5 and is now 6"),
        ("", "model = dict(neck=dict(type='ACPAFPN'))", "model.neck.type was 'YOLOv5PAFPN' and is now 'ACPAFPN'"),
        ("", "_base_.model.bbox_head.loss_bbox.loss_weight = 0.05", "was 0.05 and is now exactly 0.05"),
        ("custom_hooks = []", "", "custom_hooks was [] and is now not set"),
        ("train_cfg = dict(epochs=5)", "# A comment.\nn = 5.0\ntrain_cfg = {'max_epochs': n}", None),
        ("", "randomness = dict(seed=0)\ncache_mb = 1\nwork_dir = 'other'", None),
    ],
)
def test_config_is_compared_by_its_settings_after_migration(old_text, new_text, expected):
    write_files(Path(), {"mine.py": "_base_ = './parent.py'", "parent.py": BASE + old_text})
    old = fingerprint()
    Path("parent.py").write_text(BASE + new_text)
    change = describe_change(old)
    assert expected in change if expected else change is None


def test_other_base_or_environment_is_a_change(monkeypatch):
    Path("mine.py").write_text(BASE + "image_size = {{'$SIZE:64'}}")
    old = fingerprint()
    monkeypatch.setenv("SIZE", "96")
    assert describe_change(old) == "image_size was 64 and is now 96"
    replace_text("mine.py", "yolov5_s", "yolov5_siou")
    assert "['yolov5_s'] and are now ['yolov5_siou']" in describe_change(old)


def test_upgrade_is_no_change_and_hides_none(upgrade):
    Path("mine.py").write_text(BASE + "_base_.optim_wrapper.optimizer.lr *= 2")
    Path("configs/other.py").write_text("_base_ = './ac_yolo_s.py'\ntrain_cfg = dict(epochs=5)")
    options = {"train_cfg": dict(max_epochs=3)}
    derived, other, shipped = fingerprint(), fingerprint("configs/other.py"), fingerprint("ac_yolo_s", options)
    upgrade()
    assert fingerprint()["settings"]["optim_wrapper.optimizer.lr"] == "0.246"
    assert describe_change(derived) is None
    assert describe_change(shipped, "ac_yolo_s", options) is None
    assert describe_change(shipped, "ac_yolo_s").startswith("train_cfg.max_epochs was 3 and is now")
    replace_text("configs/other.py", "epochs", "max_epochs")
    assert describe_change(other, "configs/other.py") is None
    replace_text("configs/other.py", "5", "6")
    assert describe_change(other, "configs/other.py") == "train_cfg.max_epochs was 5 and is now 6"


def test_initial_weights_are_compared_by_content_and_no_path_is_stored():
    write_files(Path(), {"a/w.pth": "1", "b/w.pth": "1", "c/w.pth": "2"})
    old = fingerprint("yolov5_s", {"load_from": str(Path("a/w.pth").resolve())})
    assert str(Path.cwd()) not in str(old)
    assert describe_change(old, "yolov5_s", {"load_from": "b/w.pth"}) is None
    assert "has other contents" in describe_change(old, "yolov5_s", {"load_from": "c/w.pth"})


def test_user_modules_are_followed_through_their_imports(monkeypatch):
    files = {
        "mine.py": BASE
        + "custom_imports = dict(imports=['my_package.losses.wise'])\nmodel = dict(neck=dict(type='N'))",
        "my_package/__init__.py": "",
        "my_package/losses/wise.py": "import torch, json\nfrom .. import shapes\ndef f():\n    import my_lazy",
        "my_package/shapes.py": "SIDE = 1",
        "my_package/unused.py": "",
        "my_lazy.py": "SCALE = 1",
        "my_neck.py": "class N: pass",
    }
    write_files(Path(), files)
    monkeypatch.syspath_prepend(Path.cwd())
    monkeypatch.setitem(MODELS.module_dict, "N", __import__("my_neck").N)  # as a script would register it
    old = fingerprint()
    assert list(old["modules"]) == ["my_lazy", "my_neck", "my_package", "my_package.losses.wise", "my_package.shapes"]
    Path("my_package/shapes.py").write_text('"""A docstring."""\nSIDE = (1)  # a comment')
    assert describe_change(old) is None
    Path("my_lazy.py").write_text("SCALE = 2")
    assert describe_change(old) == "the code of my_lazy has changed"
