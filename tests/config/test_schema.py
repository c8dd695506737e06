"""Validation: an invalid setting is rejected by name, before anything is written."""

import math

import pytest

from mnist_torch import UserError, fit
from tests.helpers.processes import get_error_line, run_cli


@pytest.mark.parametrize(
    "overrides",
    [
        "trainer.epoch=3",
        "+trainer.epoch=3",
        "trainer.epochs=0",
        "trainer.epochs=nan",
        "trainer.epochs=many",
        "trainer.epochs=[1",
        "trainer.epochs=1,2",
        "trainer.epochs=${nothing}",
        "trainer.batch_size=0",
        "trainer.batch_size=1.5",
        "trainer.schedule=steps",
        "trainer.label_smoothing=2",
        "trainer.undistorted=-0.1",
        "trainer.patience=0",
        "data.val_size=0 trainer.patience=2",
        "trainer.device=gpu",
        "trainer.device=cuda:99",
        "trainer.cuda_graph=true",
        "optimizer.lr=-1",
        f"optimizer.lr={math.inf}",
        "optimizer.momentum=0.9",
        "optimizer.betas=[0.9]",
        "optimizer=torch optimizer.name=Nope",
        "model=resnet",
        "model.hidden=[0]",
        "model.hidden=50",
        "model.activation=step",
        "model.bias=maybe",
        "model.normalize=yes",
        "+model.depth=3",
        "model=cnn model.widths=[]",
        "model=cnn model.pools=[0]",
        "model=cnn model.average=2",
        "model=cnn trainer.batch_size=1",
        "data.val_size=1000",
        "data.train_size=901",
        "data.split=letters",
        "data=emnist data.split=words",
        "data.augment.rotate=180",
        "data.root=nowhere",
        "seed=-1",
        "data.folds=1",
        "data.folds=5000",
        "data.fold=1",
        "data.folds=3 data.fold=3",
        "data.folds=3 data.val_size=10",
        "+optimizer.nesterov=true",
        "optimizer=muon +optimizer.eps=1",
        "+model._target_=nets.LeNet",
        "model=custom",
        "resume=nowhere",
    ],
)
def test_fit_invalid_setting_is_named_and_writes_nothing(small_dataset_overrides, tmp_path, overrides):
    with pytest.raises(UserError) as error:
        fit([*small_dataset_overrides, *overrides.split()])
    key = overrides.split()[-1].lstrip("+").partition("=")[0]
    assert key in str(error.value)
    assert "\n" not in str(error.value)
    assert not list(tmp_path.glob("outputs/*"))


@pytest.mark.parametrize("override", ["trainer.epoch=3", "trainer.epochs=-1", "model=resnet", "trainer.device=cuda:99"])
def test_train_invalid_setting_prints_one_line(tmp_path, override):
    assert override.partition("=")[0] in get_error_line(run_cli("train", override))
    assert not list(tmp_path.glob("outputs/*"))
