"""A test server's HTTP port, through the standard library's client."""

import base64
import contextlib
import http.client
import io
import json
from types import SimpleNamespace

from tests.fakes.hash_model import picture
from tests.server.serving import PATIENCE, serving


def serving_http(model=None, **options):
    return serving(model, http="127.0.0.1:0", **options)


def png(seed=0, size=(32, 24)):
    picture(seed, size).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def data_url(data):
    return "data:image/png;base64," + base64.b64encode(data).decode()


@contextlib.contextmanager
def sending(served, path, body=None, headers=None, method="POST"):
    """A dict is sent as JSON, with `png()` unless it names an image."""
    if isinstance(body, dict):
        body = json.dumps({"image_url": data_url(png()), **body})
    with contextlib.closing(
        http.client.HTTPConnection(served.server.addresses["HTTP"], timeout=PATIENCE)
    ) as connection:
        connection.request(method, path, body, {"Content-Type": "application/json", **(headers or {})})
        yield connection


def call(served, path, body=None, headers=None, method="POST"):
    with sending(served, path, body, headers, method) as connection:
        response = connection.getresponse()
        text = response.read().decode()
    body = json.loads(text) if response.headers.get_content_type() == "application/json" else text
    return SimpleNamespace(status=response.status, headers=response.headers, body=body)


def events_in(text):
    return [json.loads(event.removeprefix("data: ")) for event in text.split("\n\n") if event]
