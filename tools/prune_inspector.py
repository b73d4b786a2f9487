#!/usr/bin/env python
"""Prune the inspector checkpoint into initial weights for inspector_slim_distill. See docs/model-card.md."""

import argparse
import tempfile
from pathlib import Path

from insulator_plugin.apis.config import load_config
from insulator_plugin.apis.inference import TrainedDetector, build_model
from insulator_plugin.apis.run_planning import TrainingRequest, plan_run
from insulator_plugin.datasets.collate import stack_collate
from insulator_plugin.datasets.spec import DatasetSpec
from insulator_plugin.engine.checkpoint import Checkpoint, write_checkpoint
from insulator_plugin.engine.pruning import initialize_from_teacher
from insulator_plugin.engine.runner import InsulatorRunner
from insulator_plugin.model_zoo import get_training_datasets, resolve_checkpoint


def main() -> None:
    """Fit the weights on augmented training crops, and write them to a new file."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sources", nargs="+", metavar="DATA", help="datasets, as --data takes them")
    parser.add_argument("--out", type=Path, required=True, metavar="FILE.pth")
    parser.add_argument("--crops", dest="crop_count", type=int, default=176, metavar="N")
    args = parser.parse_args()
    if args.out.exists():
        parser.error(f"--out {args.out} already exists")
    teacher, cfg = TrainedDetector.load("inspector"), load_config("inspector_slim")
    cfg.model.bbox_head.has_discs = teacher.derived_config.has_discs
    student = build_model(cfg)
    with tempfile.TemporaryDirectory() as temp_directory:
        dataset_spec = DatasetSpec(args.sources[0], extra_sources=args.sources[1:], all_labeled=True)
        cfg = plan_run(TrainingRequest(cfg, dataset_spec, Path(temp_directory)), {})
        loader = InsulatorRunner.build_dataloader({**cfg.train_dataloader.to_dict(), "batch_size": 1}, seed=0)
        keys = iter(loader.sampler)
        batch = stack_collate([loader.dataset[next(keys)] for _ in range(args.crop_count)])
    initialize_from_teacher(student, teacher.model.cpu(), student.data_preprocessor(batch)["inputs"])
    teacher.meta["fitted"]["seen_datasets"] = get_training_datasets(resolve_checkpoint("inspector"))
    write_checkpoint(args.out, Checkpoint(meta=teacher.meta, state_dict=student.state_dict()))
    print(f"Wrote {args.out}")


if __name__ == "__main__":
    main()
