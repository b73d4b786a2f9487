"""The paragraphs below a table, which let it be read with no other page."""

from collections import defaultdict
from collections.abc import Collection, Mapping

from ..evaluation.matching import DEFAULT_THRESHOLD
from ..evaluation.prediction_files import describe_score_cutoff
from .rows import RunsByRow, format_run_name
from .seed_statistics import MetricsByRow


def _describe_columns(rows: MetricsByRow, headings: Collection[str]) -> str:
    sentences = {
        "mAP50": "Scores are percentages. Their 95% intervals resample the tested images, and omit seed variance.",
        "SD over seeds": "" if "Seeds" in headings else "A score with a standard deviation is a mean over seeds.",
        "Seeds": "Each score is the mean over the row's seeds.",
        "Against the first": f"Each difference is the row's score minus that of {next(iter(rows))}, before rounding.",
        "Difference over seeds": "A difference over seeds is its 95% Student's t interval.",
        "Paper's mAP50": "The paper's figure is from its own split and a schedule of 300 epochs.",
    }
    return " ".join(sentence for heading, sentence in sentences.items() if sentence and heading in headings)


def _describe_leaks(rows: MetricsByRow) -> str:
    names_by_count = defaultdict(list)
    for name, row in rows.items():
        run = max(row.values(), key=lambda run: run["leaked_photos"])
        if run["leaked_photos"]:
            names_by_count[f"{run['leaked_photos']} of the {run['photos']} images"].append(name)
    if not names_by_count:
        return ""
    counts = _join_variants(names_by_count, len(rows))
    return f"Leaked images, whose copies or scenes were seen in training, raise these scores: {counts}."


def _describe_unequal_training(rows: MetricsByRow) -> str:
    image_counts = {run["images_seen"] for row in rows.values() for run in row.values() if run["images_seen"]}
    if len(image_counts) < 2:
        return ""
    return (
        f"The runs saw different numbers of training images, from {min(image_counts):,} to {max(image_counts):,}, "
        "so the differences are not due to the models alone."
    )


def _describe_predictions(rows: MetricsByRow, headings: Collection[str]) -> str:
    sentences = []
    for name, row in rows.items():
        if notes := [run["predictions"] for run in row.values() if "predictions" in run]:
            sentences.append(f"{name} is scored from saved predictions, so its training and cost are not known.")
            sentences.append(describe_score_cutoff(max(note["min_score"] for note in notes)))
            if {"precision", "recall", "F1"} & set(headings) and not all(note["has_val_thresholds"] for note in notes):
                sentences.append(
                    f"Its precision, recall and F1 are at a score of {DEFAULT_THRESHOLD}, not at thresholds from val."
                )
    return " ".join(filter(None, sentences))


def _join_variants(names_by_text: Mapping[str, list[str]], name_count: int) -> str:
    """Join texts, each with the names that it applies to unless it applies to all."""
    return "; ".join(
        text if len(names) == name_count else f"for {', '.join(names)}: {text}" for text, names in names_by_text.items()
    )


def describe_recipes(runs_by_row: RunsByRow) -> list[str]:
    """Return a paragraph for each part of the recipe, which names the runs where they differ."""
    runs = {format_run_name(name, seed): run for name, row in runs_by_row.items() for seed, run in row.items()}
    runs = {name: run for name, run in runs.items() if not any("predictions" in m for m in run.splits.values())}
    variants: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for name, run in runs.items():
        for heading, text in (run.recipe or {"Recipe": "not recorded"}).items():
            variants[heading][text].append(name)
    return [f"{heading}: {_join_variants(names_by_text, len(runs))}." for heading, names_by_text in variants.items()]


def describe_table(rows: MetricsByRow, headings: Collection[str]) -> list[str]:
    """Return paragraphs on what the columns ``headings`` mean, and on what makes the scores of ``rows`` unfair."""
    notes = _describe_columns(rows, headings), _describe_leaks(rows), _describe_unequal_training(rows)
    return [note for note in (*notes, _describe_predictions(rows, headings)) if note]
