"""The keys and adjustments that `init=` and `resume=` record."""

from mnist_torch.config.compose import compose_request
from mnist_torch.config.inheritance import StoredRun, inherit_fine_tune_config, inherit_resume_config


def test_fine_tune_config_records_inherited_values_without_making_them_explicit():
    overrides = ["model=mlp", "model.hidden=[8]", "data.augment.rotate=3"]
    config = compose_request(overrides).config.to_dict()
    stored_run = StoredRun(config["model"], "mlp", "mnist", None, None, config, overrides)
    request = inherit_fine_tune_config(compose_request(["init=run"]), stored_run, has_in_memory_data=False)
    assert request.config.model == config["model"]
    assert (request.explicit_keys, request.inherited_keys) == ({"init"}, {"data", "data.augment"})
    assert list(map(str, request.adjustments)) == [
        "model: softmax -> mlp (inherited from init=)",
        "model.hidden: [50,100] -> [8] (inherited from init=)",
        "data.augment.rotate: 6.0 -> 3.0 (inherited from init=)",
    ]


def test_resume_config_discards_adjustments_of_composed_config():
    stored = compose_request(["model=mlp", "trainer.epochs=2"])
    checkpoint = {"config": stored.config.to_dict(), "choices": stored.choices, "overrides": [], "step": 1}
    request = inherit_resume_config(compose_request(["trainer.epochs=2", "trainer.device=cpu"]), checkpoint)
    assert request.config == stored.replace_values({"trainer.device": "cpu"}).config
    assert (request.adjustments, request.inherited_keys) == ((), {"data"})
