"""The wheels, and what each command imports."""

import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from helpers import REPO, run_python, write_files

from insulator_plugin import __version__, apis
from insulator_plugin.commands import COMMANDS
from insulator_plugin.model_zoo import MODEL_ZOO

TOOLBOX_MODULES = {"torch", "mmcv", "mmdet", "mmengine", "mmyolo"}


def build_wheel(project):
    """Build from a copy of the repository, which is then deleted."""
    ignored = shutil.ignore_patterns(".*", "build", "data", "work_dirs", "*.egg-info", "__pycache__", "tests", "docs")
    source = shutil.copytree(REPO, Path("source").resolve(), ignore=ignored)
    run_python("-m", "pip", "wheel", "--no-deps", "--no-build-isolation", "--wheel-dir", "dist", source / project)
    shutil.rmtree(source)
    (wheel_path,) = Path("dist").glob("*.whl")
    return wheel_path


def run_process(*arguments, **options):
    return subprocess.run(list(map(str, arguments)), capture_output=True, text=True, **options)


def test_edge_wheel_inspects_without_torch(synthetic_dataset, monkeypatch):
    monkeypatch.delenv("PYTHONPATH", raising=False)
    run_python("-m", "venv", "--without-pip", "env")
    run_python("-m", "pip", "--python", "env/bin/python", "install", "--no-compile", build_wheel("edge"))
    assert run_process("env/bin/python", "-c", "import torch").returncode == 1
    process = run_process("env/bin/insulator-inspect", synthetic_dataset / "images/val", "--out", "report")
    assert (process.returncode, process.stderr) == (0, "")
    assert len(Path("report/detections.jsonl").read_text().splitlines()) == 3
    assert run_process("env/bin/insulator-review", "--help").returncode == 0
    for command in ("insulator", "insulator-inspect"):
        assert run_process(f"env/bin/{command}", "--version").stdout == f"{command} {__version__}+edge\n"
    process = run_process("env/bin/insulator", "train", "ac_yolo_s")
    (line,) = process.stderr.splitlines()
    assert process.returncode == 1
    assert line.startswith("error: insulator needs torch") and "pip install" in line


def test_full_wheel_predicts_by_name(synthetic_dataset):
    with zipfile.ZipFile(build_wheel(".")) as wheel:
        wheel.extractall("site")
        expected_names = {
            "insulator_cli.py",
            "insulator_mmcv_ops.pth",
            "insulator_inspect/review/static/app.js",
            "insulator_plugin/configs/ac_yolo_s.py",
            "insulator_plugin/datasets/idd_photos.csv",
            "insulator_plugin/visualization/dataset_report.html",
            *(source.checkpoint.relative_to(REPO).as_posix() for source in MODEL_ZOO.values()),
        }
        assert expected_names <= set(wheel.namelist())
    code = "import sys, insulator_cli; insulator_cli.main(); print(sys.modules['insulator_plugin'].__file__)"
    arguments = ["predict", "inspector", synthetic_dataset / "images/val", "--out", "out"]
    process = run_process(sys.executable, "-c", code, *arguments, env={**os.environ, "PYTHONPATH": "site"})
    assert process.stdout.endswith(f"{Path('site/insulator_plugin/__init__.py').resolve()}\n"), process.stderr
    assert len(list(Path("out/drawn").iterdir())) == 3


def test_help_usage_errors_dataset_and_onnx_prediction_import_no_toolbox(stored_files, synthetic_dataset):
    expected_statuses = {"--help": 0, "--version": 0, "": 2, "no_such": 2, f"dataset check {synthetic_dataset}": 0}
    expected_statuses |= {"predict model.onnx flight/no_gps.jpg --out out": 0, "dataset check no_such": 2}
    expected_statuses |= {f"{command} --help": 0 for command in COMMANDS} | dict.fromkeys(COMMANDS, 2)
    code = """if True:
        import sys, insulator_cli
        statuses = []
        for command_line in sys.argv[1:]:
            try:
                statuses.append(insulator_cli.main(command_line.split()))
            except SystemExit as error:
                statuses.append(error.code)
        print(*statuses)
        print(*sys.modules)
    """
    *_, statuses, modules = run_python("-c", code, *expected_statuses).splitlines()
    assert list(map(int, statuses.split())) == list(expected_statuses.values())
    assert "insulator_plugin.commands.train" in modules.split()
    assert TOOLBOX_MODULES & set(modules.split()) == set()


def test_custom_imports_registers_every_component():
    write_files(Path(), {"config.py": "custom_imports = dict(imports=['insulator_plugin'])"})
    code = """if True:
        from mmengine import Config, registry
        Config.fromfile("config.py")
        assert "AWDMSM" in registry.MODELS and "InsulatorDataset" in registry.DATASETS
        assert "InsulatorRunner" in registry.RUNNERS and "InsulatorMetric" in registry.METRICS
    """
    run_python("-c", code)


@pytest.mark.parametrize("name", apis.__all__)
def test_api_name_is_importable_and_documented(name):
    assert getattr(apis, name).__doc__
    assert name in (REPO / "docs/api.md").read_text()
