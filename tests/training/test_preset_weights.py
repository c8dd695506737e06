"""Each preset must give the recorded weights at a fixed seed. tests/fixtures/record.py records them."""

import json

import pytest

from tests.fixtures.presets import PRESET_WEIGHTS_PATH, PRESETS, summarize_tensor, train_preset, write_preset_dataset
from tests.helpers.processes import REPOSITORY

# Relative to a tensor's root mean square. Other instruction sets change a summary by up to 6e-5 in the dense networks
# and 3e-3 in the CNNs.
DENSE_TOLERANCE = 1e-3
CNN_TOLERANCE = 2e-2
PRESET_CASES = [pytest.param(preset, marks=[pytest.mark.slow] if "cnn" in preset else []) for preset in PRESETS]


@pytest.mark.parametrize("preset", PRESET_CASES)
def test_preset_fixed_seed_matches_recorded_weights(build_once, tmp_path, preset):
    expected_summaries = json.loads(PRESET_WEIGHTS_PATH.read_text())[preset]
    tolerance = CNN_TOLERANCE if "cnn" in preset else DENSE_TOLERANCE

    weights = train_preset(preset, build_once("preset_dataset", write_preset_dataset), tmp_path / "run")

    assert list(weights) == list(expected_summaries)
    for name, expected in expected_summaries.items():
        root_mean_square = expected[0]
        assert summarize_tensor(weights[name]) == pytest.approx(expected, abs=tolerance * root_mean_square), name


def test_recorded_presets_include_every_config_file():
    paths = [*REPOSITORY.glob("configs/model/*.yaml"), *REPOSITORY.glob("configs/experiment/*.yaml")]
    assert {f"{path.parent.name}={path.stem}" for path in paths} - {"model=custom"} == set(PRESETS)
