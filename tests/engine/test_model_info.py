import pytest

from insulator_plugin.engine.derived_config import DerivedConfig
from insulator_plugin.engine.multiscale import build_model_info


@pytest.mark.parametrize(
    ("role", "size_px", "expected"),
    [("insulator", 400, 0.8), ("insulator", 284, 0.9), ("insulator", 60, 1), ("other", 400, 1)],
)
def test_first_pass_is_reduced_only_for_large_insulators(role, size_px, expected):
    derived_config = DerivedConfig(
        name="model",
        source="data",
        data_root="data",
        classes=["string", "broken"],
        image_size=640,
        roles=dict(string=role, broken="defect"),
        box_sizes=dict(string=size_px, broken=30),
    )
    assert build_model_info(derived_config).first_pass_scale == expected
