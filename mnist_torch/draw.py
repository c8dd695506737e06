"""Serve a local page on which to draw digits or drop a photo, and see a model's prediction."""

import argparse
import socket

from mnist_torch.cli.arguments import build_model_parser
from mnist_torch.cli.default_model import load_model_or_default
from mnist_torch.cli.runner import run_command, suspend_gc
from mnist_torch.errors import UserError

LOOPBACK_ADDRESS, DEFAULT_PORT, MAX_PORT = "127.0.0.1", 8028, 65535


def parse_port(text: str) -> int:
    if not text.isdecimal() or int(text) > MAX_PORT:
        raise argparse.ArgumentTypeError(f"expected a port from 0 to {MAX_PORT}, got {text!r}")
    return int(text)


def build_parser() -> argparse.ArgumentParser:
    parser = build_model_parser("draw", __doc__, has_default_model=True)
    parser.add_argument(
        "--port",
        metavar="N",
        type=parse_port,
        default=DEFAULT_PORT,
        help=f"{DEFAULT_PORT} by default; 0 for any free one",
    )
    return parser


def main() -> None:
    arguments = build_parser().parse_args()
    try:
        listener = socket.create_server((LOOPBACK_ADDRESS, arguments.port))
    except OSError as error:
        raise UserError(
            f"cannot listen on port {arguments.port}: {error.strerror}. Choose another with --port"
        ) from None
    with listener:
        trained_model = load_model_or_default(arguments)
        with suspend_gc():
            import torch

            from mnist_torch.web.server import create_server

        torch.set_num_threads(1)  # more would compete with the browser
        server = create_server(trained_model, listener)
        print(f"draw at http://{LOOPBACK_ADDRESS}:{listener.getsockname()[1]}/ (Ctrl-C stops it)", flush=True)
        server.serve_forever()


if __name__ == "__main__":
    run_command(main)
