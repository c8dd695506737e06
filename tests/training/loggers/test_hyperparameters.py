"""The HParams tab, as TensorBoard's own backend serves it."""

import json

import pytest
from tensorboard.backend.event_processing.data_provider import MultiplexerDataProvider
from tensorboard.backend.event_processing.plugin_event_multiplexer import EventMultiplexer
from tensorboard.plugins.base_plugin import TBContext
from tensorboard.plugins.hparams.hparams_plugin import HParamsPlugin
from werkzeug.test import Client

from mnist_torch import sweep


def degrade_model(_row, model):
    """Make the last validation worse than the best one."""
    for parameter in model.parameters():
        parameter.data.mul_(-10)


@pytest.fixture(scope="module")
def sweep_results(small_dataset_overrides, tmp_path_factory):
    overrides = ["model=softmax", "optimizer=sgd", "trainer.epochs=2", "trainer.keep_last=false"]
    swept = ["optimizer.momentum=null,0.99", "trainer.patience=null,5"]
    directory = tmp_path_factory.mktemp("sweep")
    return sweep(
        [*small_dataset_overrides, *overrides, *swept, f"hydra.sweep.dir={directory}"],
        callback=degrade_model,
        quiet=True,
    )


def request_route(directory, route, body):
    multiplexer = EventMultiplexer().AddRunsFromDirectory(str(directory)).Reload()
    plugin = HParamsPlugin(TBContext(data_provider=MultiplexerDataProvider(multiplexer, str(directory))))
    response = Client(plugin.get_plugin_apps()[route]).post(data=json.dumps(body))
    assert response.status_code == 200
    return response.json


def list_sorted_trials(directory, column):
    body = {"allowedStatuses": ["STATUS_SUCCESS"], "colParams": [column | {"order": "ORDER_DESC"}], "sliceSize": 10}
    return request_route(directory, "/session_groups", body)["sessionGroups"]


@pytest.mark.slow
def test_hparams_sweep_lists_swept_settings_then_best_accuracies(sweep_results):
    directory = sweep_results[0].folder.parent
    experiment = request_route(directory, "/experiment", {})
    columns = [info["name"] for info in experiment["hparamInfos"]]
    assert columns == ["optimizer.momentum", "trainer.patience", "fit.callback", "model", "optimizer.lr"]

    trials = list_sorted_trials(directory, {"metric": experiment["metricInfos"][0]["name"]})
    expected = sorted((result.val_accuracy for result in sweep_results), reverse=True)
    assert [trial["metricValues"][0]["value"] for trial in trials] == pytest.approx(expected)
    assert all(result.val_accuracy != result.history[-1]["val_accuracy"] for result in sweep_results)


@pytest.mark.parametrize(
    ("key", "expected"),
    [
        ("trainer.patience", ["null", "null", "5", "5"]),
        ("optimizer.momentum", [0.99, 0.99, 0, 0]),
        ("optimizer.lr", [0.1] * 4),
    ],
)
def test_hparams_setting_that_is_null_in_some_runs_is_resolved_or_sortable(sweep_results, key, expected):
    trials = list_sorted_trials(sweep_results[0].folder.parent, {"hparam": key})
    assert [trial["hparams"][key] for trial in trials] == expected
