"""Cloud Storage's JSON API, for the small calls of each file, on the session and the sign-in of Google's client.

The client spends over half of such a call on its Blob objects, and on reading proxy settings from the environment.
"""

import json
import uuid
from collections.abc import Mapping
from functools import cached_property
from typing import Any
from urllib.parse import quote, urlencode

from google.api_core.exceptions import from_http_response
from google.auth.transport.requests import Request
from requests import PreparedRequest, Response


class StorageApi:
    """One bucket's calls. Each is tried once, and raises the `google.api_core` exception for a status of failure."""

    def __init__(self, client: Any, bucket: str) -> None:
        self._client = client
        self._objects = f"/storage/v1/b/{bucket}/o"

    def get(self, name: str, timeout: float) -> Any:
        return self._call("GET", self._path(name), {}, timeout).json()

    def list(self, query: Mapping[str, object], timeout: float) -> Any:
        return self._call("GET", self._objects, query, timeout).json()

    def delete(self, name: str, timeout: float) -> None:
        self._call("DELETE", self._path(name), {}, timeout)

    def insert(self, resource: Mapping[str, object], text: str, replacing: int, timeout: float) -> None:
        mark = uuid.uuid4().hex
        head = f"--{mark}\r\nContent-Type: application/json\r\n\r\n"
        body = f"{head}{json.dumps(resource)}\r\n{head}{text}\r\n--{mark}--".encode()
        query = {"uploadType": "multipart", "ifGenerationMatch": replacing, "fields": "generation"}
        headers = {"Content-Type": f"multipart/related; boundary={mark}", "Content-Length": str(len(body))}
        self._call("POST", f"/upload{self._objects}", query, timeout, headers, body)

    def media(self, name: str, generation: int, headers: Mapping[str, str], timeout: float) -> Response:
        """Starts a download, and returns the response with its body unread."""
        query = {"alt": "media", "generation": generation}
        return self._call("GET", f"/download{self._path(name)}", query, timeout, headers, stream=True)

    def _path(self, name: str) -> str:
        return f"{self._objects}/{quote(name, safe='')}"

    @cached_property
    def _settings(self) -> dict[str, Any]:
        """The proxy and certificate settings for a request."""
        return dict(self._client._http.merge_environment_settings(self._root, {}, None, None, None))

    @cached_property
    def _root(self) -> str:
        return str(self._client._connection.API_BASE_URL)

    @cached_property
    def _sign_in(self) -> Request:
        return Request()

    def _call(
        self,
        method: str,
        path: str,
        query: Mapping[str, object],
        timeout: float,
        headers: Mapping[str, str] = {},
        body: bytes | None = None,
        stream: bool = False,
    ) -> Response:
        session, request = self._client._http, PreparedRequest()
        url = f"{self._root}{path}?{urlencode({key: value for key, value in query.items() if value is not None})}"
        # Unless gzip is accepted, an object stored with Content-Encoding: gzip comes decompressed and whole.
        unsigned = {"Accept-Encoding": "gzip", "User-Agent": "lakedrop (gzip)", **headers}
        session.credentials.before_request(self._sign_in, method, url, signed := dict(unsigned))
        vars(request).update(method=method, url=url, headers=signed, body=body, hooks=session.hooks)
        options = self._settings | {"stream": stream, "timeout": timeout, "allow_redirects": False}
        response: Response = session.send(request, **options)
        if response.status_code == 401:
            # The session's own way fetches a new token.
            response.close()
            response = session.request(method, url, body, unsigned, **options)
        if response.status_code >= 300:
            raise from_http_response(response)
        return response
