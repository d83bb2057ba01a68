"""The local stage's HTTP server, spoken to without Google's clients."""

import socket
from contextlib import closing
from http.client import HTTPConnection
from urllib.parse import urlsplit

import pytest

UPLOAD = "/upload/storage/v1/b/data/o?uploadType=media&name="


def test_one_connection_outlasts_refusals_and_unread_bodies_and_each_call_is_named(cloud):
    cloud.create_bucket("data")
    calls = [
        ("POST", f"{UPLOAD}a%2F%2Fb%3Ac", b"rows", 200),
        ("POST", "/no/such/call", bytes(100_000), 501),
        ("PUT", "/storage/v1/b/data", b"{}", 501),
        ("GET", "/storage/v1/b/data/", None, 501),
        ("GET", "/storage/v1/b/data/o/%ff", None, 400),
        ("POST", "/v1/projects/p/subscriptions/absent:pull", b'{"maxMessages": 1}', 404),
        ("GET", "/download/storage/v1/b/data/o/a%2F%2Fb%3Ac?alt=media", None, 200),
    ]
    with closing(HTTPConnection(urlsplit(cloud.endpoint).netloc, timeout=10)) as connection:
        connection.connect()
        first = connection.sock
        for method, path, body, status in calls:
            connection.request(method, path, body)
            response = connection.getresponse()
            content = response.read()
            assert (path, response.status, connection.sock) == (path, status, first)
    assert content == b"rows"
    named = {name: count for name, count in cloud.calls.items() if "." in name}
    assert named == {"storage.objects.insert": 1, "storage.objects.get": 1, "pubsub.subscriptions.pull": 1}


@pytest.mark.parametrize(
    ("headers", "statuses"),
    [
        ("content-length: 2", [200]),
        ("Content-Length: 2\r\nExpect: 100-continue", [100, 200]),
        ("Content-Length: 2\r\nConnection: Upgrade\r\nUpgrade: h2c", [200]),
        ("Content-Length: 2\r\norigin: http://127.0.0.1", [403]),
        ("Content-Length: -2", [400]),
        ("no colon", [400]),
        ("Transfer-Encoding: chunked", [411]),
    ],
)
def test_headers_as_other_clients_send_them(cloud, headers, statuses):
    cloud.create_bucket("data")
    address = urlsplit(cloud.endpoint)
    request = f"POST {UPLOAD}a HTTP/1.1\r\nhost: {address.netloc}\r\nConnection: close\r\n{headers}\r\n\r\nab"
    with socket.create_connection((address.hostname, address.port), 10) as client, client.makefile("rb") as answer:
        client.sendall(request.encode())
        assert [int(line.split()[1]) for line in answer if line.startswith(b"HTTP/1.1")] == statuses
    assert bool(cloud.objects.find("data", "a")) == (200 in statuses)
