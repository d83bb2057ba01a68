"""The checks on a request before a route uses it: the token's scope and workspace, and the body's size."""

import gzip
import io
import zlib
from collections.abc import Callable
from typing import Any, Literal, TypeVar

from flask import current_app, g, request
from werkzeug.exceptions import RequestEntityTooLarge, UnsupportedMediaType

from etl_lineage.db.database import Database
from etl_lineage.errors import ForbiddenError, InvalidError, TooLargeError
from etl_lineage.security.tokens import Scope, authenticate

V = TypeVar("V", bound=Callable[..., Any])


def needs(scope: Scope | Literal["no token"]) -> Callable[[V], V]:
    """Declares the scope that a route needs. A route with no such declaration refuses everyone."""

    def declare(view: V) -> V:
        vars(view)["scope"] = scope
        return view

    return declare


def admit(database: Database) -> None:
    """Sets `g.caller`, or refuses the request."""
    if request.endpoint in (None, "static"):
        return
    scope = vars(current_app.view_functions[str(request.endpoint)]).get("scope")
    if scope == "no token":
        return
    if scope is None:
        raise ForbiddenError("This route declares no scope.")
    scheme, _, token = request.headers.get("Authorization", "").partition(" ")
    g.caller = authenticate(database, token.strip() if scheme.lower() == "bearer" else "")
    g.caller.require_scope(scope)
    if "workspace_id" in request.args:
        g.caller.require_workspace(request.args["workspace_id"])


MIB = 2**20


def read_body(limit: int) -> bytes:
    """The request's body, decompressed. Raises if it is over `limit` bytes before or after decompression."""
    encoding = request.headers.get("Content-Encoding", "identity").strip().lower()
    if encoding not in ("identity", "gzip", "x-gzip"):
        raise UnsupportedMediaType("Content-Encoding: must be gzip, or absent")
    too_large = TooLargeError(f"body: is larger than {limit // MIB} MiB, as sent or after decompression")
    # One byte more shows that the limit is passed: a chunked body is cut at this length without an error.
    request.max_content_length = limit + 1
    try:
        body = request.get_data(cache=False)
    except RequestEntityTooLarge:
        raise too_large from None
    if encoding != "identity" and len(body) <= limit:
        try:
            body = gzip.GzipFile(fileobj=io.BytesIO(body)).read(limit + 1)
        except (OSError, EOFError, zlib.error):
            raise InvalidError("body: Content-Encoding says gzip, but it is not, or is cut short") from None
    if len(body) > limit:
        raise too_large
    return body
