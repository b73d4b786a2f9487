import pytest
from mmengine.config import config

from insulator_plugin.engine.hooks import history


@pytest.fixture(autouse=True)
def skip_presentation(monkeypatch):
    """Skip formatting config.py and plotting curves, which are half of a tiny run. apis/test_train.py covers both."""
    monkeypatch.setattr(config, "FormatCode", lambda text, **options: (text, False))
    monkeypatch.setattr(history, "plot_history", lambda runs, path: None)
