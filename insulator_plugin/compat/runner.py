"""``Runner.from_cfg`` ignores ``runner_type``, although a config that names ``InsulatorRunner`` needs that class."""

from typing import Any

from mmengine.registry import RUNNERS
from mmengine.runner import Runner

_stock_from_cfg = Runner.from_cfg.__func__  # type: ignore[attr-defined]


def _build_from_cfg(cls: type[Runner], cfg: Any) -> Runner:
    """Build a runner from ``cfg``: an ``InsulatorRunner`` if its ``runner_type`` says so, and else ``cls``."""
    if cls is Runner and cfg.get("runner_type") == "InsulatorRunner":
        return RUNNERS.build(cfg)
    return _stock_from_cfg(cls, cfg)


Runner.from_cfg = classmethod(_build_from_cfg)  # type: ignore[assignment,method-assign]
