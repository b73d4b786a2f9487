"""Export of a checkpoint as a verified, calibrated ONNX file."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
from mmyolo.models.dense_heads import YOLOv5Head

from insulator_inspect.inference.model_info import ModelInfo
from insulator_inspect.inference.multiscale import MultiScaleDetector
from insulator_inspect.inference.onnx_detector import OnnxDetector
from insulator_inspect.io.discovery import discover_inputs
from insulator_inspect.io.lazy_image import LazyImage
from insulator_inspect.structures.detections import Detections
from insulator_inspect.utils.errors import InputError, OperationFailedError
from insulator_inspect.utils.files import write_atomically
from insulator_inspect.utils.letterbox import STRIDE
from insulator_inspect.utils.parallel import get_cpu_count, map_with_progress

from ..datasets.annotations.structures import ImageAnnotation
from ..datasets.detail_scale import compute_median_box_sizes
from ..datasets.enclosure import compute_enclosed_fractions, find_multi_label_classes
from ..datasets.fingerprint import compute_fingerprint
from ..datasets.spec import DatasetSpec
from ..datasets.splits.sufficiency import describe_small_val, describe_unchecked_images
from ..engine.checkpoint import write_shared_checkpoint
from ..engine.derived_config import DerivedConfig
from ..engine.multiscale import build_model_info
from ..evaluation.conversion import build_sample
from ..evaluation.matching import EvaluationSample, compute_map, match_detections
from ..evaluation.verdict import ModelComparison, describe_comparison
from ..export import graph
from ..export.calibration import DEFAULT_FALSE_ALARM_RATE, calibrate_thresholds
from ..export.destinations import check_destinations
from ..export.inheritance import CALIBRATED_MODES, find_shipped_export, get_initial_calibration, read_calibration
from ..export.suppression import append_nms
from ..export.verification import verify_exported_boxes
from ..model_zoo import is_zoo_checkpoint
from .inference import TrainedDetector

MAX_INT8_LOSS = 3.0  # mAP50 on val


@dataclass
class ExportResult:
    """What ``export_onnx`` wrote and measured.

    Attributes:
        info: The metadata in the file, with its thresholds.
        compared_box_count: How many of the checkpoint's boxes the graph was verified to give.
        map50: On val, of the ``checkpoint`` in one full-frame pass, and of the file in modes ``fast`` and ``closer``.
            It is empty if val is too small for a score.
        val_notes: Sentences on what val cannot measure.
        comparison: With the starting model, if the checkpoint was fine-tuned on a report.
    """

    info: ModelInfo
    compared_box_count: int
    map50: dict[str, float]
    val_notes: list[str]
    comparison: ModelComparison | None


def _resolve_roles(detector: TrainedDetector, dataset_spec: DatasetSpec) -> dict[str, str]:
    """Take each class's role from the options, else from training, else from its name.

    Without any insulator or defect, the model is a plain detector, whose classes all have the role ``other``.
    """
    roles = dataset_spec.get_roles(detector.derived_config.classes, detector.derived_config.roles)
    unknown = [name for name, role in roles.items() if role is None]
    if unknown and {"insulator", "defect"}.intersection(roles.values()):
        raise InputError(
            f"The roles of the classes {unknown} are unknown. Name the defects with --defect-class and the insulators "
            "with --insulator-class; the other classes then count as neither"
        )
    return {name: role or "other" for name, role in roles.items()}


def _read_calibration_images(calibration_data: Sequence[str | Path], info: ModelInfo) -> list[ImageAnnotation]:
    """Return the val images of further datasets."""
    records = []
    for source in calibration_data:
        annotations = DatasetSpec(str(source)).read_annotations()
        annotations.check_valid()
        if not set(annotations.classes) & set(info.classes):
            raise InputError(
                f"--calibration-data {source}: has {annotations.classes}, but the model has {info.classes}"
            )
        records += annotations.get_split("val")
    return records


def _list_negatives(negatives: Sequence[str | Path]) -> list[ImageAnnotation]:
    sources = discover_inputs([Path(path) for path in negatives]).sources if negatives else []
    if video := next((source for source in sources if source.is_video), None):
        raise InputError(f"--negatives {video.path}: expected images, got a video")
    return [ImageAnnotation(source.path, (0, 0)) for source in sources]


def _predict_both_modes(detector: OnnxDetector, info: ModelInfo, record: ImageAnnotation) -> list[EvaluationSample]:
    """Return the samples of the full-frame pass and of the default mode, which share a decode and, if equal, a pass."""

    def detect(pixels: np.ndarray) -> Detections:
        return frame_detections if pixels is frame else detector(pixels)

    multiscale_detector = MultiScaleDetector(partial(map, detect), info, "closer")
    image = LazyImage.open(record.path, multiscale_detector.initial_decode_size_px)
    frame = image.get_resized(info.image_size)
    frame_detections = detector(frame)
    refined = multiscale_detector(image)
    scale = np.divide(image.size_wh, frame.shape[1::-1])
    full_frame = replace(frame_detections, xyxy=frame_detections.xyxy * np.tile(scale, 2))
    if frame_detections.discs is not None:  # the fast mode then changes the scores of missing discs
        full_frame = MultiScaleDetector(partial(map, detect), info, "fast")(image)
    return [build_sample(record, detections, info.classes, info.multi_labels) for detections in (full_frame, refined)]


def _ignore_unlabeled_insulators(sample: EvaluationSample, info: ModelInfo) -> EvaluationSample:
    """Calibration images are chosen for their defects. In one with no insulator box, insulators may be unlabeled.

    Their detections become ignored, and are not removed, because a false defect flags the image only on one of them.
    """
    labels = info.get_labels_with_role("insulator")
    if np.isin(sample.gt_labels, labels).any():
        return sample
    insulators = sample.detections.select_labels(labels)
    return sample._replace(
        crowd_xyxy=np.vstack([sample.crowd_xyxy, insulators.xyxy]),
        crowd_labels=np.hstack([sample.crowd_labels, insulators.labels]),
    )


def _complete_derived_config(
    derived_config: DerivedConfig, roles: dict[str, str], train: Sequence[ImageAnnotation], is_training_data: bool
) -> DerivedConfig:
    """Return a copy with ``roles``, and with the statistics that an older checkpoint lacks."""
    fractions = derived_config.enclosed_fractions
    box_sizes = compute_median_box_sizes(train, roles, derived_config.image_size) | derived_config.box_sizes
    if not fractions and is_training_data:  # other data says nothing about how the model draws its boxes
        fractions = compute_enclosed_fractions(train, derived_config.classes)
        derived_config = replace(derived_config, multi_label_classes=find_multi_label_classes(train))
    return replace(derived_config, roles=dict(roles), box_sizes=box_sizes, enclosed_fractions=fractions)


def _drop_ignored_regions(sample: EvaluationSample) -> EvaluationSample:
    return sample._replace(crowd_xyxy=sample.crowd_xyxy[:0], crowd_labels=sample.crowd_labels[:0])


def export_onnx(
    detector: TrainedDetector,
    output_path: str | Path,
    data: str | Path | DatasetSpec | None = None,
    *,
    int8: bool = False,
    nms: bool = False,
    share_path: str | Path | None = None,
    calibration_data: Sequence[str | Path] = (),
    negatives: Sequence[str | Path] = (),
    false_alarm_rate: float = DEFAULT_FALSE_ALARM_RATE,
    limits: str | None = None,
) -> ExportResult:
    """Write ``detector`` as one ONNX file, only if every check passes.

    Args:
        detector: The model. It is moved to the CPU.
        output_path: The ONNX file.
        data: What ``--data`` takes, or a ``DatasetSpec``. By default, the training data.
        int8: Quantize the convolutions, with ranges from the training images.
        nms: Put non-maximum suppression in the graph, for a program that runs the file without this package.
        share_path: Also write the checkpoint there, in 16 bits.
        calibration_data: Further datasets, whose val splits are also used to choose the thresholds.
        negatives: Images with no defect, or directories of them, which need no labels.
        false_alarm_rate: The maximum fraction of the images with no defect that the thresholds may flag.
        limits: A statement of what the model can and cannot find, which reports show. By default, the bundled
            model's checkpoint keeps its own.
    """
    output_path, share_path = Path(output_path), Path(share_path) if share_path else None
    dataset_spec = data if isinstance(data, DatasetSpec) else DatasetSpec(str(data) if data else None)
    derived_config, head = detector.derived_config, getattr(detector.model, "bbox_head", None)
    if not 0 <= false_alarm_rate <= 1:
        raise InputError(f"--false-alarm-rate must be from 0 to 1, got {false_alarm_rate}")
    check_destinations(detector.checkpoint_path, output_path, share_path)
    if not isinstance(head, YOLOv5Head) or max(head.featmap_strides) > STRIDE:
        raise InputError(
            f"{derived_config.name}: cannot be exported. Only MMYOLO's heads with strides up to {STRIDE} can: "
            "AC-YOLO, the YOLOv4s, YOLOv5 to YOLOv8, YOLOX, RTMDet and PP-YOLOE+"
        )
    roles = _resolve_roles(detector, dataset_spec)
    if negatives and "defect" not in roles.values():
        raise InputError(f"--negatives: none of the classes {list(roles)} is a defect; see --defect-class")
    annotations, dataset_options = detector.read_annotations(dataset_spec)
    train, val = annotations.get_split("train"), annotations.get_split("val")
    is_run_data = not dataset_spec.source and not is_zoo_checkpoint(detector.checkpoint_path)
    is_training_data = is_run_data or compute_fingerprint(annotations).images_sha256 == derived_config.images_sha256
    shipped_info = find_shipped_export(detector.checkpoint_path)
    # On the training data, the checkpoint's own thresholds rest on the same boxes that are too few here.
    uses_own_thresholds = shipped_info or not is_training_data
    previous = (
        read_calibration(detector.checkpoint_path) if uses_own_thresholds else get_initial_calibration(detector.meta)
    )
    small_val_note, comparison = describe_small_val(annotations, roles), detector.meta.get("comparison")
    info = build_model_info(_complete_derived_config(derived_config, roles, train, is_training_data))
    info.nms_iou, info.weights = head.test_cfg.nms.iou_threshold, "int8" if int8 else "fp16"
    info.limits = (shipped_info.limits if shipped_info else "") if limits is None else limits
    if comparison and comparison["verdict"] != "better":
        info.limits = f"{info.limits} This model was fine-tuned. {describe_comparison(comparison)}".lstrip()
    negative_records = _list_negatives(negatives)
    records = val + _read_calibration_images(calibration_data, info) + negative_records

    def compute_val_map(samples: Sequence[EvaluationSample]) -> float:
        return compute_map(match_detections(samples[: len(val)], len(info.classes)))

    map50 = {"checkpoint": compute_val_map(detector.predict(**dataset_options, split="val", full_frame=True)[0])}
    head.featmap_sizes = None  # drops the cached grid, which cpu() would leave on a GPU
    model = graph.trace_detector(detector.model.cpu())
    with write_atomically(output_path) as temp_path:
        if not int8:
            graph.store_weights_in_fp16(model)
        temp_path.write_bytes(graph.serialize_with_metadata(model, info))
        box_count = verify_exported_boxes(detector.model, OnnxDetector(temp_path), [r.path for r in val])
        if int8:
            from ..export.quantization import quantize_int8  # slow to import

            model = quantize_int8(model, [record.path for record in train], info.image_size)
            if small_val_note:  # mAP50 cannot check the quantization
                temp_path.write_bytes(graph.serialize_with_metadata(model, info))
                verify_exported_boxes(detector.model, OnnxDetector(temp_path), [r.path for r in train], is_int8=True)
        if nms:
            append_nms(model, info.nms_iou)
            info.has_nms = True
        temp_path.write_bytes(graph.serialize_with_metadata(model, info))
        onnx_detector = OnnxDetector(temp_path, streams=get_cpu_count())
        pairs = map_with_progress(
            lambda record: _predict_both_modes(onnx_detector, info, record), records, "Evaluating"
        )
        is_healthy = [
            all(roles.get(box.label) in ("insulator", "other") for box in r.boxes + r.crowds) for r in records
        ]
        for mode, samples in zip(CALIBRATED_MODES, zip(*pairs, strict=True), strict=True):
            map50[mode] = compute_val_map(samples)
            # Where nobody checked, a box counts as false. Ignoring it would give thresholds that are far too low.
            all_samples = [
                _drop_ignored_regions(s) if r.is_partly_checked else s for s, r in zip(samples, records, strict=True)
            ]
            all_samples[len(val) :] = [_ignore_unlabeled_insulators(s, info) for s in samples[len(val) :]]
            info.calibration[mode] = calibrate_thresholds(
                all_samples, is_healthy, info, false_alarm_rate, previous[mode], len(negative_records)
            )
        if int8 and not small_val_note and map50["checkpoint"] - map50["fast"] > MAX_INT8_LOSS:
            raise OperationFailedError(
                f"In int8, mAP50 on val falls from {map50['checkpoint']:.1f} to {map50['fast']:.1f}; omit --int8"
            )
        temp_path.write_bytes(graph.serialize_with_metadata(model, info))
    if share_path:
        write_shared_checkpoint(detector.checkpoint_path, share_path, derived_config.seen_datasets)
    if small_val_note:
        return ExportResult(info, box_count, {}, [small_val_note], comparison)
    return ExportResult(info, box_count, map50, describe_unchecked_images(val), comparison)
