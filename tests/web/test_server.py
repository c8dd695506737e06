"""The HTTP interface of the `draw` command."""

import http.client
import json
import re
from contextlib import closing
from http import HTTPStatus

import pytest

from mnist_torch import classify
from tests.helpers.processes import get_error_line, run_cli

pytestmark = pytest.mark.slow


def send_request(port, body=b"", method="POST", path="/predict", headers=None):
    """Return the response's status and decoded JSON body."""
    with closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
        connection.request(method, path, body, headers or {})
        response = connection.getresponse()
        return response.status, json.loads(response.read())


def test_server_photo_matches_classify(server_port, trained_cnn, render_number_photo):
    photo = render_number_photo(0, 1, 2)
    status, prediction = send_request(server_port, photo, headers={"Origin": f"http://127.0.0.1:{server_port}"})
    assert status == HTTPStatus.OK
    assert prediction["label"] == "721"
    assert prediction["confidence"] == pytest.approx(classify(trained_cnn, photo).confidence)


def test_server_invalid_image_returns_error(server_port):
    status, content = send_request(server_port, b"text")
    assert status == HTTPStatus.UNPROCESSABLE_ENTITY
    assert re.fullmatch(r"The image cannot be .*\.", content["error"])


def test_server_blank_image_returns_error(server_port):
    blank_image = b"P5 100 100 255 " + bytes(100 * 100)
    assert send_request(server_port, blank_image) == (HTTPStatus.UNPROCESSABLE_ENTITY, {"error": "No digit was found."})


def test_server_cross_origin_request_is_forbidden(server_port, render_number_photo):
    photo = render_number_photo(0)
    for origin in ("http://other.test", f"http://127.0.0.1:{server_port + 1}", "null"):
        status, _ = send_request(server_port, photo, headers={"Origin": origin})
        assert status == HTTPStatus.FORBIDDEN


def test_server_non_loopback_host_header_is_forbidden(server_port):
    for host in ("other.test", f"localhost.other.test:{server_port}"):
        status, _ = send_request(server_port, method="GET", path="/", headers={"Host": host})
        assert status == HTTPStatus.FORBIDDEN


def test_server_unknown_path_is_not_found(server_port):
    status, _ = send_request(server_port, method="GET", path="/server.py")
    assert status == HTTPStatus.NOT_FOUND


def test_server_oversized_upload_is_rejected(server_port):
    status, content = send_request(server_port, headers={"Content-Length": str(10**9)})
    assert status == HTTPStatus.REQUEST_ENTITY_TOO_LARGE
    assert content == {"error": "The image exceeds the limit of 50 MB."}


def test_draw_port_in_use_reports_port(server_port, cnn_run):
    result = run_cli("draw", cnn_run.folder, "--port", server_port)
    assert f"cannot listen on port {server_port}" in get_error_line(result)
