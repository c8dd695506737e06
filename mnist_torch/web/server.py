"""The HTTP server of `draw`: the static files, `GET /model` and `POST /predict`."""

import base64
import io
import json
import socket
import threading
from collections.abc import Mapping
from contextlib import suppress
from http import HTTPStatus
from importlib.resources import files

import numpy as np
from PIL import Image
from werkzeug.exceptions import Forbidden, HTTPException, MethodNotAllowed, NotFound, RequestEntityTooLarge
from werkzeug.serving import BaseWSGIServer, WSGIRequestHandler, make_server
from werkzeug.wrappers import Request, Response

from mnist_torch.errors import UserError
from mnist_torch.imaging.components import NoCharacterFoundError
from mnist_torch.inference.classification import classify
from mnist_torch.inference.prediction import CharacterPrediction
from mnist_torch.inference.trained_model import TrainedModel

BYTES_PER_MEGABYTE = 10**6
MAX_UPLOAD_BYTES = 50 * BYTES_PER_MEGABYTE
MAX_DISPLAYED_CLASS_COUNT = 10
LOOPBACK_HOSTNAMES = ("127.0.0.1", "localhost")
STATIC_FILES = {  # URL path -> (file name, MIME type)
    "/": ("index.html", "text/html"),
    "/style.css": ("style.css", "text/css"),
    "/app.js": ("app.js", "text/javascript"),
}
RESPONSE_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src data: blob:; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


class SilentRequestHandler(WSGIRequestHandler):
    """A request handler with no access log, because drawing sends dozens of requests per second."""

    disable_nagle_algorithm = True  # Nagle's algorithm would delay each response by 40 ms
    timeout = 30  # seconds

    def log(self, type: str, message: str, *arguments: object) -> None:
        pass


def create_server(trained_model: TrainedModel, listener: socket.socket) -> BaseWSGIServer:
    """Create the multithreaded server of the page.

    Args:
        trained_model: The model that classifies the uploaded images.
        listener: A listening IPv4 socket.

    Returns:
        The server, ready for `serve_forever()`.
    """
    model_lock = threading.Lock()  # a custom network may not be thread-safe

    @Request.application
    def handle_request(request: Request) -> Response:
        try:
            _validate_origin(request)
            response = _dispatch_request(request, trained_model, model_lock)
        except UserError as error:  # the request is valid, but its image is blank or cannot be decoded
            response = _build_json_response({"error": _format_image_error(error)}, HTTPStatus.UNPROCESSABLE_ENTITY)
        except HTTPException as error:
            response = _build_json_response({"error": error.description}, error.code)
        response.headers.update(RESPONSE_HEADERS)
        return response

    _warm_up_model(trained_model)
    host, port = listener.getsockname()
    return make_server(
        host, port, handle_request, threaded=True, request_handler=SilentRequestHandler, fd=listener.fileno()
    )


def _warm_up_model(trained_model: TrainedModel) -> None:
    """Classify a diagonal line, so that the first request does not pay for the slow first call."""
    with suppress(UserError):
        classify(trained_model, np.pad(np.eye(60), 20))


def _validate_origin(request: Request) -> None:
    """Reject other sites: DNS rebinding changes the Host header, and a cross-origin request the Origin header."""
    hostname = request.host.partition(":")[0]
    if hostname not in LOOPBACK_HOSTNAMES:
        raise Forbidden(f"Host: expected {' or '.join(LOOPBACK_HOSTNAMES)}, got {hostname}.")
    expected_origin = f"http://{request.host}"
    if request.origin not in (None, expected_origin):
        raise Forbidden(f"Origin: expected {expected_origin}, got {request.origin}.")


def _dispatch_request(request: Request, trained_model: TrainedModel, model_lock: threading.Lock) -> Response:
    if request.path in STATIC_FILES:
        file_name, mime_type = STATIC_FILES[request.path]
        return Response(files(__package__).joinpath("static", file_name).read_bytes(), mimetype=mime_type)
    if request.path == "/model":
        return _build_json_response(_serialize_model(trained_model))
    if request.path != "/predict":
        raise NotFound
    if request.method != "POST":
        raise MethodNotAllowed

    encoded_image = _read_upload(request)
    with model_lock:
        prediction = classify(trained_model, encoded_image)
    characters = [_serialize_character(character, trained_model.classes) for character in prediction.characters]
    unexplained_boxes = [region.box for region in prediction.rejected_regions if region.is_unexplained]
    details = {"characters": characters, "unexplained_boxes": unexplained_boxes}
    return _build_json_response(prediction.to_dict() | details)


def _read_upload(request: Request) -> bytes:
    """Return the request body. Its size is checked after reading too, as a chunked request declares none."""
    if (request.content_length or 0) <= MAX_UPLOAD_BYTES:
        body = request.stream.read(MAX_UPLOAD_BYTES + 1)
        if len(body) <= MAX_UPLOAD_BYTES:
            return body
    raise RequestEntityTooLarge(f"The image exceeds the limit of {MAX_UPLOAD_BYTES // BYTES_PER_MEGABYTE} MB.")


def _format_image_error(error: UserError) -> str:
    """Return a sentence. The decoding errors of `classify` are predicates, which `predict` prints after a path."""
    if isinstance(error, NoCharacterFoundError):
        return "No digit was found."
    return f"The image {str(error).removesuffix('.')}."


def _serialize_model(trained_model: TrainedModel) -> dict[str, object]:
    return {
        "name": str(trained_model.path),
        "classes": trained_model.classes[:MAX_DISPLAYED_CLASS_COUNT],
        "max_upload_bytes": MAX_UPLOAD_BYTES,
    }


def _serialize_character(character: CharacterPrediction, classes: list[str]) -> dict[str, object]:
    top_indices = np.argsort(-character.probabilities)[:MAX_DISPLAYED_CLASS_COUNT]
    probabilities = [(classes[index], float(character.probabilities[index])) for index in np.sort(top_indices)]
    if character.label not in classes:  # punctuation, which is recognized by its shape
        probabilities = [(character.label, float(character.confidence))]
    return {
        "label": character.label,
        "sure": bool(character.sure),
        "box": character.box,
        "probabilities": probabilities,
        "input_image_url": _encode_data_url(character.pixels),
    }


def _encode_data_url(pixels: np.ndarray) -> str:
    """Encode `pixels` in [0, 1] as the data URL of a PNG."""
    buffer = io.BytesIO()
    Image.fromarray((pixels.clip(0, 1) * 255).round().astype(np.uint8)).save(buffer, "PNG")
    return f"data:image/png;base64,{base64.b64encode(buffer.getvalue()).decode()}"


def _build_json_response(content: Mapping[str, object], status: int | None = HTTPStatus.OK) -> Response:
    return Response(json.dumps(content), status, mimetype="application/json")
