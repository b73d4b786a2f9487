import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from insulator_inspect.structures.flagging import FlagRule
from insulator_plugin.evaluation.alarm_rates import compute_alarm_rates
from insulator_plugin.evaluation.bootstrap import bootstrap_map, compute_confidence_interval
from insulator_plugin.evaluation.confusion import compute_confusion_matrix
from insulator_plugin.evaluation.matching import (
    EvaluationSample,
    choose_thresholds,
    compute_map,
    compute_thresholds_by_recall,
    find_best_threshold,
    match_detections,
    summarize_metrics,
)
from insulator_plugin.evaluation.metric import InsulatorMetric

A, B, C = [0, 0, 10, 10], [20, 20, 30, 30], [50, 50, 60, 60]


def build_sample(ground_truth, detections):
    """Build a sample from (box, label) and (box, label, score)."""
    boxes = [np.array([row[0] for row in rows], float).reshape(-1, 4) for rows in (ground_truth, detections)]
    labels = [np.array([row[1] for row in rows], int) for rows in (ground_truth, detections)]
    return EvaluationSample("", boxes[0], labels[0], boxes[1], labels[1], np.array([row[2] for row in detections]))


def create_random_samples(seed, images=25):
    rng, samples = np.random.default_rng(seed), []
    for _ in range(images):
        ground_truth = [
            (np.cumsum(rng.uniform(30, 200, (2, 2)), 0).ravel(), rng.integers(3)) for _ in range(rng.integers(5))
        ]
        detections = [
            (box + rng.normal(0, 6, 4), label if rng.random() < 0.7 else 0, round(rng.random(), 2))
            for box, label in ground_truth * 2
        ]
        samples.append(build_sample(ground_truth, [detection for detection in detections if rng.random() < 0.7]))
    return samples


def add_crowds(samples, seed):
    rng = np.random.default_rng(seed)
    corners = np.cumsum(
        rng.uniform((0, 0, 100, 100), (100, 100, 300, 300), (len(samples), 2, 4)).reshape(-1, 2, 2, 2), 2
    )
    labels = rng.integers(4, size=(len(samples), 2))
    return [
        sample._replace(crowd_xyxy=corners[i].reshape(2, 4), crowd_labels=labels[i]) for i, sample in enumerate(samples)
    ]


@pytest.mark.parametrize("has_crowds", [False, True])
@pytest.mark.parametrize("seed", range(5))
def test_ap_agrees_with_pycocotools(seed, has_crowds):
    samples, ground_truth, detections = create_random_samples(seed), [], []
    if has_crowds:
        samples = add_crowds(samples, seed)
        assert any(matches.ignored.any() for matches in match_detections(samples, 4))
    for image, sample in enumerate(samples):
        rows = zip([*sample.gt_xyxy, *sample.crowd_xyxy], [*sample.gt_labels, *sample.crowd_labels], strict=True)
        for index, (box, label) in enumerate(rows):
            ground_truth.append(
                dict(
                    id=len(ground_truth) + 1,
                    image_id=image,
                    category_id=label,
                    bbox=[*box[:2], *box[2:] - box[:2]],
                    area=1,
                    iscrowd=int(index >= len(sample.gt_xyxy)),
                )
            )
        for box, label, score in zip(sample.xyxy, sample.labels, sample.scores, strict=True):
            detections.append(dict(image_id=image, category_id=label, bbox=[*box[:2], *box[2:] - box[:2]], score=score))
    coco = COCO()
    coco.dataset = dict(
        info={},
        images=[dict(id=i) for i in range(25)],
        categories=[dict(id=i) for i in range(4)],
        annotations=ground_truth,
    )
    coco.createIndex()
    reference = COCOeval(coco, coco.loadRes(detections), "bbox")
    reference.evaluate()
    reference.accumulate()
    reference.summarize()
    metrics = summarize_metrics(samples, "abcd", [0.5] * 4)
    assert [metrics["mAP50-95"], metrics["mAP50"]] == pytest.approx(100 * reference.stats[:2])
    assert [metrics["classes"][c]["AP50"] for c in "abc"] == pytest.approx(
        100 * reference.eval["precision"][0, :, :3, 0, -1].mean(0)
    )
    assert metrics["classes"]["d"]["AP50"] is None


def test_precision_and_recall_use_val_thresholds_and_top_class():
    val = [build_sample([(A, 0), (B, 0)], [(A, 0, 0.9), (B, 0, 0.6), (C, 0, 0.4)])]
    thresholds = choose_thresholds(val, 2)
    assert thresholds == [0.5, 0.25]
    test = [build_sample([(A, 0), (B, 0), (C, 1)], [(A, 0, 0.8), (B, 0, 0.45), (C, 0, 0.7), (C, 1, 0.6)])]
    rows = summarize_metrics(test, "ab", thresholds)["classes"]
    assert [rows["a"][key] for key in ("precision", "recall", "F1")] == [50, 50, 50]
    assert (rows["b"]["AP50"], rows["b"]["recall"]) == (100, 0)
    assert compute_confusion_matrix(test[0].apply_thresholds(thresholds), 2).tolist() == [
        [1, 0, 1],
        [1, 0, 0],
        [0, 0, 0],
    ]


def test_detections_in_crowd_of_their_class_are_ignored():
    detections = [(B, 0, 0.9), (C, 0, 0.8), (A, 0, 0.6), ([22, 22, 28, 28], 1, 0.7)]
    sample = build_sample([(A, 0)], detections)._replace(
        crowd_xyxy=np.array([[15, 15, 70, 70]]), crowd_labels=np.array([0])
    )
    row = summarize_metrics([sample], "ab", [0.5, 0.5])["classes"]["a"]
    assert [row[key] for key in ("boxes", "AP50", "precision", "recall")] == [1, 100, 100, 100]
    assert choose_thresholds([sample], 2)[0] == pytest.approx(0.3)
    assert compute_confusion_matrix(sample, 2).tolist() == [[1, 0, 0], [0, 0, 0], [0, 1, 0]]


def test_f2_threshold_is_lower_than_f1_threshold():
    scores = [(A, 0, 0.9), (C, 0, 0.7), (C, 0, 0.6), (C, 0, 0.5), (B, 0, 0.4), (C, 0, 0.2)]
    (matches,) = match_detections([build_sample([(A, 0), (B, 0)], scores)], 1)
    assert [find_best_threshold(matches, beta) for beta in (1, 2)] == pytest.approx([0.8, 0.3])


def test_no_detections_give_zeros():
    metric = InsulatorMetric(choose_thresholds=True)
    metric.dataset_meta = dict(classes=["a"])
    scores = metric.compute_metrics([build_sample([(A, 0)], []), build_sample([], [])])
    assert [scores[key] for key in ("mAP50", "mAP50-95", "AP50/a", "precision", "recall", "F1")] == [0] * 6


def test_image_weights_equal_repeated_images():
    samples = [
        sample._replace(scores=sample.scores + i * 1e-5 + np.arange(len(sample.scores)) * 1e-7)
        for i, sample in enumerate(create_random_samples(0))
    ]
    weights = np.random.default_rng(0).integers(3, size=25)
    repeated = [sample for sample, weight in zip(samples, weights, strict=True) for _ in range(weight)]
    assert compute_map(match_detections(samples, 3), 10, weights) == pytest.approx(
        compute_map(match_detections(repeated, 3), 10)
    )


def test_duplicate_images_do_not_narrow_the_interval():
    samples = create_random_samples(1)
    matches = match_detections(samples * 4, 3)
    original_interval, clustered_interval = (
        compute_confidence_interval(bootstrap_map(match_detections(samples, 3), range(25))),
        compute_confidence_interval(bootstrap_map(matches, [*range(25)] * 4)),
    )
    assert clustered_interval == pytest.approx(original_interval, abs=1)
    assert np.ptp(compute_confidence_interval(bootstrap_map(matches, range(100)))) < 0.6 * np.ptp(clustered_interval)


def test_thresholds_by_recall_end_at_the_maximum_recall():
    detections = [(A, 0, 0.90009), (C, 0, 0.7), (B, 0, 0.5)]
    (matches,) = match_detections([build_sample([(A, 0), (B, 0), ([70, 70, 80, 80], 0)], detections)], 1)
    assert compute_thresholds_by_recall(matches) == [0.9] * 33 + [0.5] * 33
    assert compute_thresholds_by_recall(match_detections([build_sample([], detections)], 1)[0]) == []


@pytest.mark.parametrize("seed", range(3))
def test_each_threshold_by_recall_is_the_highest_that_reaches_its_recall(seed):
    matches = match_detections(create_random_samples(seed), 3)[0]
    scores, thresholds = matches.scores[matches.is_true_positive[0]], compute_thresholds_by_recall(matches)
    assert len(thresholds) == 100 * len(scores) // matches.gt_counts.sum() > 30
    for percent, threshold in enumerate(thresholds, 1):
        required_count = percent * matches.gt_counts.sum() / 100
        assert (scores > threshold + 2e-4).sum() < required_count <= (scores >= threshold).sum()


def test_alarm_rates_count_only_defects_above_their_threshold():
    samples = [
        build_sample([(A, 0), (B, 0)], [(A, 0, 0.9), (B, 0, 0.4), (C, 0, 0.6)]),  # one found, one missed, one false
        build_sample([(A, 0), (B, 1)], [(B, 1, 0.9)]),  # only the insulator is detected
        build_sample([], [(A, 0, 0.8), (B, 0, 0.7)]),
        build_sample([], [(A, 0, 0.6), (A, 1, 0.7)]),  # the top class is the insulator
        build_sample([], []),
    ]
    rates = compute_alarm_rates(samples, np.array([True, True, False, False, False]), [0.5, 0.2], FlagRule([0]))
    assert rates == pytest.approx(
        {
            "defects found %": 100 / 3,
            "defective photos flagged %": 50,
            "false boxes in 100 photos": 60,
            "healthy photos flagged %": 100 / 3,
            "boxes in 100 healthy photos": 200 / 3,
        }
    )


def test_only_a_defect_on_an_insulator_flags_an_image():
    string = [0, 0, 40, 12]
    samples = [
        build_sample([], [(A, 0, 0.9), (string, 1, 0.9)]),
        build_sample([], [(C, 0, 0.9), (string, 1, 0.9)]),
        build_sample([], [(A, 0, 0.9), (string, 1, 0.1)]),
        build_sample([], [(A, 0, 0.9)]),
    ]
    rates = compute_alarm_rates(samples, np.zeros(4, bool), [0.5, 0.5], FlagRule([0], [1]))
    assert (rates["healthy photos flagged %"], rates["boxes in 100 healthy photos"]) == (25, 100)


@pytest.mark.parametrize(
    ("ground_truth", "expected"), [([], [None] * 3 + [100] * 2), ([(A, 0)], [100, 100, 0, None, None])]
)
def test_alarm_rate_without_a_denominator_is_none(ground_truth, expected):
    rates = compute_alarm_rates(
        [build_sample(ground_truth, [(A, 0, 0.9)])], np.array([bool(ground_truth)]), [0.5], FlagRule([0])
    )
    assert list(rates.values()) == expected
