"""Whether a stored run or row is still the result of the config, the code and the data that a table asks for."""

from functools import cached_property
from pathlib import Path
from typing import Any

from insulator_inspect.utils.errors import InputError

from ..apis.config import load_config
from ..apis.config_fingerprint import (
    compute_config_fingerprint,
    describe_config_change,
    overlaps_keys,
)
from ..apis.run_fingerprint import InputFingerprint, describe_resolved_change, fingerprint_data, read_run_fingerprint
from ..datasets.fingerprint import SourceFingerprint, describe_data_change
from ..datasets.sources import DataNotFoundError
from ..datasets.spec import DatasetSpec


class RequestedInputs:
    """The present inputs of one run of a table, which are read only if a stored fingerprint is compared with them."""

    def __init__(self, config: str, overrides: dict[str, Any], dataset_spec: DatasetSpec) -> None:
        self._config, self._overrides, self._dataset_spec = config, overrides, dataset_spec

    @cached_property
    def _cfg(self) -> Any:
        return load_config(self._config, self._overrides)

    @cached_property
    def data(self) -> SourceFingerprint | None:
        """The fingerprint of the data, or None if it is not there, as when a table is rebuilt from its rows."""
        try:
            return fingerprint_data(self._cfg, self._dataset_spec)
        except DataNotFoundError:
            return None

    def _describe_change(self, stored: InputFingerprint, tested_splits: list[str]) -> str | None:
        old, new = stored["config"], compute_config_fingerprint(self._cfg, self._overrides)

        def is_ignored(key: str) -> bool:
            # With no data nothing can be trained, so a command that omits a training option does not ask for a default.
            is_omitted = overlaps_keys(key, old["option_keys"]) and not overlaps_keys(key, new["option_keys"])
            return key.endswith("data_root") or (is_omitted and self.data is None)

        if change := describe_config_change(old, new, is_ignored):
            return change
        return describe_data_change(stored["data"], self.data, tested_splits) if self.data else None

    def check_row(self, path: Path, stored: InputFingerprint | None, splits: list[str]) -> None:
        """Raise ``InputError`` if the row file ``path``, with scores on ``splits``, is from other inputs."""
        if stored and (change := self._describe_change(stored, splits)):
            raise InputError(
                f"Cannot reuse {path}: {change}. Undo the change, or delete that file to measure the row again, "
                "or use a new --work-dir and --results"
            )

    def check_run(self, directory: Path) -> None:
        """Raise ``InputError`` if the run in ``directory`` was started with other inputs."""
        if not (stored := read_run_fingerprint(directory)):
            return
        resolved_change = describe_resolved_change(stored, load_config(directory / "config.py"), [])
        if change := resolved_change or self._describe_change(stored, []):
            raise InputError(
                f"Cannot reuse {directory}: {change}. Undo the change, or delete that run to train it again, "
                "or use a new --work-dir"
            )
