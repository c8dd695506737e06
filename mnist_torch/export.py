"""Export a model as a torch.export program or an ONNX file, or a softmax or sigmoid network as NumPy weights."""

import argparse
from pathlib import Path

from mnist_torch.cli.arguments import build_model_parser, load_model_argument
from mnist_torch.cli.runner import run_command
from mnist_torch.errors import UserError, escape_control_characters
from mnist_torch.utils.files import write_atomically
from mnist_torch.utils.paths import expand_user_path


def build_parser() -> argparse.ArgumentParser:
    parser = build_model_parser("export", __doc__, runs_model=False)
    parser.add_argument("file", metavar="FILE", type=Path, help="ending in .pt2, .onnx or .npz")
    parser.add_argument("--force", action="store_true", help="replace FILE if it exists")
    return parser


def main() -> None:
    arguments = build_parser().parse_args()
    path = expand_user_path(arguments.file, "FILE")
    suffix = path.suffix.lower()
    if suffix not in (".pt2", ".onnx", ".npz"):
        raise UserError(f"{path} must end in .pt2, .onnx or .npz")
    if path.exists() and not arguments.force:
        raise UserError(f"{path} exists; add --force to replace it")
    trained_model = load_model_argument(arguments)

    from mnist_torch.checkpoint.numpy_weights import encode_npz

    if suffix == ".npz":
        _write_export(path, encode_npz(trained_model.model, trained_model.provenance, trained_model.temperature))
        return

    from mnist_torch.checkpoint.export_metadata import build_export_metadata, format_usage_code
    from mnist_torch.checkpoint.onnx_export import encode_onnx
    from mnist_torch.checkpoint.program_export import encode_program

    metadata = build_export_metadata(trained_model)
    encode_model = encode_onnx if suffix == ".onnx" else encode_program
    _write_export(path, encode_model(trained_model.model, metadata))
    print(f"\n{format_usage_code(path, metadata)}", end="")


def _write_export(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path, content)
    print(f"wrote {escape_control_characters(path)} ({len(content):,} bytes)")


if __name__ == "__main__":
    run_command(main)
