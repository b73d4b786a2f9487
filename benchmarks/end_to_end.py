"""Each command on its first run over new images, with start-up, for both papers' models and for Ultralytics."""

from pathlib import Path

from insulator_plugin.datasets.annotations.reading import read_annotations
from insulator_plugin.datasets.annotations.writers import write_annotations

from .dataset_scale import measure_dataset_commands
from .processes import ResourceUsage, measure_command, measure_peer

CONFIGS = ("ac_yolo_s", "dsmh_yolov4")
PEER = "yolo11s"
IMAGES_PER_HEATMAP = 20  # a heatmap is drawn for one image in this many


def _measure_our_commands(config: str, data: Path, split: Path, temp_directory: Path) -> dict[str, ResourceUsage]:
    run, images = temp_directory / config, sorted(data.glob("*.jpg"))
    model_arguments, model = (config, run / "best.pth"), run / "model.onnx"
    commands: dict[str, tuple] = {
        "start-up": ("--help",),
        "train": ("train", config, "--data", split, "--epochs", 1, "--from-scratch", "--work-dir", run),
        "test": ("test", *model_arguments, "--split", "train"),
        "predict": ("predict", *model_arguments, data, "--out", run / "predictions", "--format", "yolo"),
        "heatmap": ("heatmap", *model_arguments, *images[::IMAGES_PER_HEATMAP], "--out", run / "heatmaps"),
        "export": ("export", *model_arguments, "--out", model),
    }
    cache = dict(INSULATOR_CACHE=str(temp_directory / "cache"))
    usages = {name: measure_command("insulator_cli", *arguments, **cache) for name, arguments in commands.items()}
    inspect = (data, "--model", model, "--out", run / "report", "--fast")
    return {**usages, "inspect": measure_command("insulator_inspect", *inspect, **cache)}


def _measure_peer_commands(python: Path, data: Path, split: Path, temp_directory: Path) -> dict[str, ResourceUsage]:
    """Train at our batch size, and inspect with OpenVINO, the peer's fastest engine on a CPU."""
    write_annotations(read_annotations(split), "yolo", temp_directory / "yolo")
    labels, weights = f"data={temp_directory}/yolo/data.yaml", f"model={temp_directory}/peer/weights/best"
    commands: dict[str, tuple] = {
        "start-up": ("help",),
        "train": (
            "train",
            f"model={PEER}.yaml",
            labels,
            "epochs=1",
            "batch=8",
            f"project={temp_directory}",
            "name=peer",
        ),
        "test": ("val", f"{weights}.pt", labels, "split=train", f"project={temp_directory}"),
        "predict": ("predict", f"{weights}.pt", f"source={data}", "save_txt=True", f"project={temp_directory}"),
        "export": ("export", f"{weights}.pt", "format=openvino", "imgsz=448,640"),
        "inspect": ("predict", f"{weights}_openvino_model", f"source={data}", "imgsz=448,640", "save=False"),
    }
    return {
        name: measure_peer(python, temp_directory, "run_ultralytics_cli", *arguments)
        for name, arguments in commands.items()
    }


def measure_commands(data: Path, peer_python: Path | None, temp_directory: Path) -> dict[str, dict[str, ResourceUsage]]:
    """Return the usage by model, then by command. Every model trains for one epoch, and later commands use it."""
    dataset, split = measure_dataset_commands(data, temp_directory), temp_directory / "split"
    peer = {PEER: _measure_peer_commands(peer_python, data, split, temp_directory)} if peer_python else {}
    return {
        "dataset": dataset,
        **{config: _measure_our_commands(config, data, split, temp_directory) for config in CONFIGS},
        **peer,
    }
