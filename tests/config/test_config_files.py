"""Custom config files with empty sections or cyclic defaults lists."""

import pytest

from mnist_torch import UserError
from mnist_torch.config.compose import compose_request
from tests.helpers.processes import get_error_line, run_cli

GLOBAL_HEADER = "# @package _global_\n"


def write_configs(directory, texts):
    for name, text in texts.items():
        path = directory / "conf" / f"{name}.yaml"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)


def test_primary_config_empty_sections_are_ignored(tmp_path):
    write_configs(tmp_path, {"user": "defaults:\nhydra:\noptimizer:\nseed: 7"})
    request = compose_request(["--config-dir=conf", "--config-name=user"])
    assert request.config.seed == 7
    assert request.explicit_keys == {"seed"}


@pytest.mark.parametrize(
    ("texts", "argument", "expected"),
    [
        ({"user": "hydra: 5"}, "--config-name=user", r"user.yaml: expected a mapping .* `hydra:`, got 5"),
        ({"user": "defaults: train"}, "--config-name=user", "user.yaml: expected a list under `defaults:`"),
        ({"experiment/a": f"{GLOBAL_HEADER}hydra:"}, "experiment=a", r"a.yaml: expected .* `hydra:`, got null"),
        ({"a": "defaults: [b]", "b": "defaults: [a]"}, "--config-name=a", "a.yaml -> b.yaml -> a.yaml"),
        ({"a": "defaults: [a]"}, "--config-name=a", "got a.yaml -> a.yaml"),
        (
            {"experiment/a": "defaults: [{/model: b}]", "model/b": "defaults: [/experiment/a]"},
            "experiment=a",
            "experiment/a.yaml -> model/b.yaml -> experiment/a.yaml",
        ),
    ],
)
def test_compose_request_invalid_file_is_named(tmp_path, texts, argument, expected):
    write_configs(tmp_path, texts)
    with pytest.raises(UserError, match=expected):
        compose_request(["--config-dir=conf", argument])


def test_train_sweep_with_cyclic_choice_prints_one_line(tmp_path):
    write_configs(tmp_path, {"experiment/a": "defaults: [b]", "experiment/b": "defaults: [a]"})
    result = run_cli("train", "-m", "--config-dir=conf", "experiment=tutorial,b")
    assert "expected no cycle" in get_error_line(result)
