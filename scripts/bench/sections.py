"""The sections of `scripts/benchmark`. Each takes the value of `--runs` and prints one or more tables."""

import json
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial

from bench.runner import (
    SEED_PLACEHOLDER,
    Command,
    build_function_command,
    build_train_command,
    measure_commands,
    run_command,
    run_module,
)
from bench.tables import print_table

build_baseline_command = partial(build_function_command, "baselines")
build_api_command = partial(build_function_command, "api_calls")
build_loading_command = partial(build_function_command, "file_loading")
build_inputs_command = partial(build_function_command, "inputs")

IMPORT_TORCH = {"import torch": ["-c", "import torch"]}
RECORD_RECIPE = {"record recipe": build_baseline_command("train_record_recipe")}


def compare_commands(title: str, commands: dict[str, Command], run_count: int) -> None:
    print_table(title, measure_commands(commands, run_count))


def build_preset_commands(*presets: str) -> dict[str, Command]:
    return {preset: build_train_command(preset) for preset in presets}


def build_torch_loop_commands(network_name: str) -> dict[str, Command]:
    return {
        f"PyTorch loop on {source}": build_baseline_command("train_torch_epoch", source, network_name)
        for source in ("tensors", "torchvision")
    }


def benchmark_libraries(run_count: int) -> None:
    compare_commands("To 99%", build_preset_commands("experiment=cnn_fast", "model=cnn") | RECORD_RECIPE, run_count)

    commands = build_preset_commands("experiment=mlp_fast")
    commands["Keras on JAX"] = build_baseline_command("train_keras", "97")
    commands["scikit-learn"] = build_baseline_command("train_sklearn", "97")
    compare_commands("Sigmoid network to 97%", commands, run_count)

    commands = build_preset_commands("experiment=tutorial")
    commands["scikit-learn"] = build_baseline_command("train_sklearn", "tutorial")
    commands["Keras on JAX"] = build_baseline_command("train_keras", "tutorial")
    commands["Lightning"] = build_baseline_command("train_lightning")
    compare_commands("Tutorial preset", commands, run_count)

    commands = {
        "IdxDataset": build_api_command("time_loader_epoch"),
        "torchvision": build_baseline_command("time_torchvision_loader"),
    }
    compare_commands("One shuffled DataLoader epoch", commands, run_count)


def benchmark_steady_epoch(run_count: int) -> None:
    commands = {
        "trainer.compile=true": build_api_command("time_steady_epoch", "trainer.compile=true"),
        "trainer.compile=false": build_api_command("time_steady_epoch"),
        "jitted JAX scan": build_baseline_command("train_jax_epoch"),
        "scikit-learn": build_baseline_command("train_sklearn", "epoch"),
    } | build_torch_loop_commands("sigmoid")
    run_command(commands["trainer.compile=true"])  # fills the compiler's cache
    compare_commands("One epoch of the sigmoid network", commands, run_count)


def benchmark_custom_model(run_count: int) -> None:
    commands = {"fit(model=LeNet)": build_api_command("train_lenet_epoch")} | build_torch_loop_commands("lenet")
    compare_commands("One epoch of LeNet-5", commands, run_count)
    commands = {"fit(model=LeNet, transform=mixup)": build_api_command("train_lenet_epoch_with_mixup")}
    compare_commands("The same with mixup", commands | build_torch_loop_commands("lenet_mixup"), run_count)


def benchmark_sweep_jobs(run_count: int) -> None:
    command = build_api_command("time_sweep_job", 30, "model=softmax", "trainer.epochs=0.001", "trainer.device=cpu")
    compare_commands("One job of a sweep, beside its steps", {"sweep(), 30 jobs": command}, run_count)


def benchmark_contention(run_count: int) -> None:
    entry_points = {
        "train": build_train_command("experiment=cnn_fast"),
        "fit": build_api_command("train_through_fit", "experiment=cnn_fast"),
    }
    for name, command in entry_points.items():
        commands = {
            "alone": command,
            "two concurrent runs": ["-m", "bench.contention", "duplicate", *command],
            "beside a busy loop": ["-m", "bench.contention", "busy_loop", *command],
        }
        compare_commands(f"cnn_fast through {name}, under CPU contention", commands, run_count)


def benchmark_wall_time(run_count: int) -> None:
    commands = IMPORT_TORCH | build_preset_commands("experiment=tutorial", "model=softmax", "model=mlp")
    commands["20 tutorial runs with -m"] = ["-m", "mnist_torch.train", "-m", "experiment=tutorial", "seed=range(20)"]
    compare_commands("Command wall time", commands, run_count)


def benchmark_input_sizes(run_count: int) -> None:
    with tempfile.TemporaryDirectory() as inputs:
        run_command(build_inputs_command("write_scaling_inputs", inputs))
        commands = IMPORT_TORCH | _build_epoch_commands(inputs) | _build_cli_commands(inputs)
        compare_commands("Scaling with input size", commands | _build_api_commands(inputs), run_count)


def _build_epoch_commands(inputs: str) -> dict[str, Command]:
    cases = []  # (model, description, data root)
    for model in ("mlp", "cnn_small"):
        cases += [(model, f"{count:,}", str(count)) for count in (600, 60_000, 600_000)]
    cases += [
        ("mlp", "a CSV of 100", "100.csv"),
        ("mlp", "a CSV of 60,000", "60000.csv"),
        ("mlp", "1,000 photos", "classes"),
    ]
    commands = {}
    for model, description, root in cases:
        overrides = [f"model={model}", f"data.root={inputs}/{root}", "trainer.epochs=1"]
        commands[f"train {model}, an epoch of {description}"] = build_train_command(*overrides)
    return commands


def _build_cli_commands(inputs: str) -> dict[str, Command]:
    cnn, mlp = f"{inputs}/cnn", f"{inputs}/mlp"
    command_lines = {
        "evaluate cnn, 100 images": ["evaluate", cnn, "--data-root", f"{inputs}/600"],
        "evaluate cnn, 100,000 images": ["evaluate", cnn, "--data-root", f"{inputs}/600000"],
        "evaluate cnn --report": ["evaluate", cnn, "--report", "report"],
        "evaluate --ensemble, five cnn": ["evaluate", f"{inputs}/ensemble", "--ensemble"],
        "export .npz": ["export", mlp, "model.npz"],
        "export .onnx": ["export", cnn, "model.onnx"],
        "predict, 1 photo": ["predict", cnn, f"{inputs}/photos/0.jpg"],
        "predict, 1,000 photos": ["predict", cnn, f"{inputs}/photos"],
        "predict, 12 megapixels": ["predict", cnn, f"{inputs}/large.jpg"],
        "predict --csv, 100 rows": ["predict", cnn, f"{inputs}/100.csv", "--csv", "out.csv"],
        "predict --csv, 60,000 rows": ["predict", cnn, f"{inputs}/60000.csv", "--csv", "out.csv"],
        "compare, 1 run": ["compare", mlp],
        "compare, 500 runs": ["compare", f"{inputs}/runs"],
        "gradcheck": ["gradcheck"],
        "gradcheck cnn": ["gradcheck", "cnn"],
    }
    return {name: ["-m", f"mnist_torch.{command}", *arguments] for name, (command, *arguments) in command_lines.items()}


def _build_api_commands(inputs: str) -> dict[str, Command]:
    cnn, large_dataset = f"{inputs}/cnn", f"{inputs}/600000"
    return {
        "second fit(), tutorial": build_api_command("time_second_fit", "experiment=tutorial"),
        "second fit(), an epoch of 600,000": build_api_command(
            "time_second_fit", "experiment=tutorial", f"data.root={large_dataset}"
        ),
        "fit(data=), an epoch of 600": build_api_command("time_fit_on_arrays", 600),
        "fit(data=), an epoch of 59,000": build_api_command("time_fit_on_arrays", 59_000),
        "sweep(), 2 jobs of 60 steps": build_api_command("time_sweep", 2),
        "sweep(), 20 jobs of 60 steps": build_api_command("time_sweep", 20),
        "probabilities(), 100 images": build_api_command("time_probabilities", cnn, 100),
        "probabilities(), 100,000 images": build_api_command("time_probabilities", cnn, 100_000),
        "load_mnist()": build_api_command("time_load_mnist"),
        "DataLoader, 600,000 images": build_api_command("time_loader_epoch", large_dataset),
        "classify(), 12 megapixels": build_api_command("time_classify", cnn, f"{inputs}/large.jpg"),
        "classify(), 1,000 photos": build_api_command("time_classify", cnn, f"{inputs}/photos"),
    }


def benchmark_file_loading(run_count: int) -> None:
    with tempfile.TemporaryDirectory() as inputs:
        run_command(build_inputs_command("write_loading_inputs", inputs))
        for copy_count in (1, 10):
            path = f"{inputs}/{copy_count}"
            commands = {
                "data=custom": build_loading_command("time_custom_data", f"{path}.csv"),
                "pandas.read_csv": build_loading_command("time_pandas", f"{path}.csv"),
            }
            compare_commands(f"A CSV file of {60_000 * copy_count:,} rows", commands, run_count)

            commands = {
                "data=custom": build_loading_command("time_custom_data", path),
                "ImageFolder": build_loading_command("time_torchvision", path),
            }
            if copy_count == 1:
                commands["ImageFolder with ToTensor"] = build_loading_command("time_torchvision", path, "ToTensor")
            compare_commands(f"{70_000 * copy_count:,} PNGs in class directories", commands, run_count)


def benchmark_operation_counts(_run_count: int) -> None:
    run_module("operation_counts")


def benchmark_accuracy(_run_count: int) -> None:
    commands = build_preset_commands(
        "experiment=cnn_fast", "experiment=cnn_fast_gpu", "experiment=mlp_fast", "model=softmax"
    )
    compare_commands("Accuracy over 10 seeds", commands, 10)
    compare_commands("Accuracy over 5 seeds", build_preset_commands("model=cnn", "model=mlp") | RECORD_RECIPE, 5)


def benchmark_cnn_best(_run_count: int) -> None:
    with tempfile.TemporaryDirectory() as directory:
        command = build_train_command("experiment=cnn_best", f"hydra.run.dir={directory}/{SEED_PLACEHOLDER}")
        compare_commands("Accuracy over 5 seeds", {"experiment=cnn_best": command} | RECORD_RECIPE, 5)
        output = subprocess.check_output(
            [sys.executable, "-m", "mnist_torch.evaluate", directory, "--ensemble", "--json"]
        )
        print(f"\n--ensemble of the five runs: {json.loads(output)['accuracy']:.2%}", flush=True)


def benchmark_mlp_best(_run_count: int) -> None:
    compare_commands("Accuracy over 3 seeds", build_preset_commands("experiment=mlp_best"), 3)


def benchmark_custom_data(run_count: int) -> None:
    run_module("custom_data", run_count)


def benchmark_recognition(_run_count: int) -> None:
    with tempfile.TemporaryDirectory() as run_directory:
        run_command(build_train_command("model=cnn", f"hydra.run.dir={run_directory}"))
        for module_name in ("recognition", "reading", "photo_directory"):
            run_module(module_name, run_directory)


def benchmark_pytorch_example(run_count: int) -> None:
    commands = build_preset_commands("experiment=cnn_fast")
    commands["pytorch/examples"] = build_baseline_command("train_pytorch_example")
    compare_commands("pytorch/examples", commands, run_count)


def benchmark_cuda(run_count: int) -> None:
    subprocess.run([sys.executable, "-c", "import torch; print('GPU:', torch.cuda.get_device_name())"], check=True)
    overrides = ["experiment=cnn_fast", "trainer.device=cuda"]
    commands = {
        "cnn_fast_gpu": build_train_command("experiment=cnn_fast_gpu", "trainer.device=cuda"),
        "cnn_fast, graph": build_train_command(*overrides, "trainer.cuda_graph=true"),
        "cnn_fast, eager": build_train_command(*overrides, "trainer.cuda_graph=false"),
        "record recipe": build_baseline_command("train_record_recipe", "cuda"),
    }
    compare_commands("Cold, on CUDA", commands, run_count)
    commands = {
        preset: build_api_command("time_sweep_job", 64, preset, "trainer.device=cuda")
        for preset in ("experiment=cnn_fast_gpu", "model=mlp")
    }
    compare_commands("One job of a sweep of 64 seeds, on CUDA", commands, run_count)
    commands = {
        "fit, graph": build_api_command("train_lenet_epoch", "trainer.device=cuda", "trainer.cuda_graph=true"),
        "PyTorch loop on tensors": build_baseline_command("train_torch_epoch", "tensors", "lenet", "cuda"),
    }
    compare_commands("One epoch of LeNet-5, on CUDA", commands, run_count)
    run_module("warm_cuda", run_count)


DEFAULT_SECTIONS: dict[str, Callable[[int], None]] = {
    "peers": benchmark_libraries,
    "epoch": benchmark_steady_epoch,
    "own": benchmark_custom_model,
    "sweeps": benchmark_sweep_jobs,
    "busy": benchmark_contention,
    "commands": benchmark_wall_time,
    "sizes": benchmark_input_sizes,
}
SECTIONS: dict[str, Callable[[int], None]] = DEFAULT_SECTIONS | {
    "files": benchmark_file_loading,
    "launches": benchmark_operation_counts,
    "accuracy": benchmark_accuracy,
    "best": benchmark_cnn_best,
    "mlp_best": benchmark_mlp_best,
    "own_data": benchmark_custom_data,
    "pictures": benchmark_recognition,
    "example": benchmark_pytorch_example,
    "cuda": benchmark_cuda,
}
