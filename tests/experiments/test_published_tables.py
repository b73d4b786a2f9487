from pathlib import Path

import pytest

from insulator_plugin.experiments.paper_tables import PAPER_TABLES
from insulator_plugin.experiments.rows import format_run_name, read_row
from insulator_plugin.experiments.tables import save_summary_page

RESULTS = Path(__file__).parents[2] / "docs" / "results"
SPLITS = dict(idd=["test", "seen"], cplid=["test", "unseen"])
ABLATIONS = ("ac-1", "ac-3", "ac-4", "dsmh-3")
MAX_SEED_COUNT = 10


@pytest.mark.parametrize("page", sorted(RESULTS.glob("*/*.md")), ids=lambda page: page.stem)
def test_published_table_matches_its_row_files(page, tmp_path):
    paper_rows, splits, runs_by_row = PAPER_TABLES[page.stem], SPLITS[page.parent.name], {}
    for name in paper_rows:
        for seed in range(MAX_SEED_COUNT):
            if (path := page.with_name(f"{format_run_name(name, seed)}.json")).exists():
                runs_by_row.setdefault(name, {})[seed] = read_row(path, splits)
    save_summary_page(runs_by_row, splits, paper_rows, tmp_path / "page.md")
    assert (tmp_path / "page.md").read_text() == page.read_text()
    if page.stem in ABLATIONS:
        runs = [run for runs in runs_by_row.values() for run in runs.values()]
        assert len({(run.history[-1]["epoch"], run.splits["test"]["pretrained"]) for run in runs}) == 1
