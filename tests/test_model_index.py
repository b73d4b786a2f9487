"""model-index.yml, against the shipped checkpoints and their measured scores."""

import json

import pytest
import yaml
from helpers import REPO

from insulator_plugin.apis.config import list_shipped_configs
from insulator_plugin.engine.checkpoint import read_checkpoint
from insulator_plugin.model_zoo import MODEL_ZOO

MODELS = yaml.safe_load((REPO / "model-index.yml").read_text())["Models"]
MAX_TOTAL_BYTES = 55 * 10**6


def test_index_lists_the_papers_models_within_the_size_limit():
    assert {model["Name"] for model in MODELS} == MODEL_ZOO.keys() - {"bundled", "inspector", "inspector_slim"}
    assert sum((REPO / model["Weights"]).stat().st_size for model in MODELS) <= MAX_TOTAL_BYTES


@pytest.mark.parametrize("model", MODELS, ids=lambda model: model["Name"])
def test_entry_has_the_files_and_the_scores_of_its_checkpoint(model):
    source = MODEL_ZOO[model["Name"]]
    assert REPO / model["Weights"] == source.checkpoint
    assert (REPO / model["Config"]).samefile(list_shipped_configs()[source.config])
    meta = read_checkpoint(source.checkpoint)["meta"]
    assert model["Results"][0]["Dataset"] == "idd test"
    for result in model["Results"]:
        path = REPO / "docs/results" / f"{model['Name']}-{result['Dataset'].replace(' ', '-')}.json"
        metrics = json.loads(path.read_text())
        assert (metrics["images_seen"], metrics["minutes"]) == (meta["images_seen"], meta["minutes"])
        assert result["Metrics"] == {"box AP50": round(metrics["mAP50"], 1), "box AP": round(metrics["mAP50-95"], 1)}
