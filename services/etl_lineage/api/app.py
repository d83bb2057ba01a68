"""The Flask application: who may call it, and how errors become answers."""

from datetime import datetime
from typing import Any

from flask import Flask, Response, current_app, request
from flask.json.provider import DefaultJSONProvider
from sqlalchemy import select
from sqlalchemy.exc import OperationalError
from sqlalchemy.exc import TimeoutError as PoolTimeoutError
from werkzeug.exceptions import HTTPException
from werkzeug.middleware.proxy_fix import ProxyFix

from etl_lineage.api.guards import admit, needs
from etl_lineage.api.receiver import receiver_routes
from etl_lineage.api.routes import api_routes
from etl_lineage.bootstrap import Service
from etl_lineage.errors import (
    ConflictError,
    ForbiddenError,
    NotFoundError,
    RefusedError,
    TooLargeError,
    UnauthenticatedError,
)
from etl_lineage.ingest.store import apply_backlogs

_STATUSES = {UnauthenticatedError: 401, ForbiddenError: 403, NotFoundError: 404, ConflictError: 409, TooLargeError: 413}
# Cloud Run gives an instance only so long to start.
_SECONDS_FOR_BACKLOGS = 10
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}
_ESCAPED_QUERY = (
    "The query arrived as part of the path. Give workspace_id, connector_id and provider_key as "
    "spark.openlineage.transport.urlParams.NAME, not in transport.endpoint, as the provider's spark_properties do."
)

_Answer = tuple[dict[str, str], int, dict[str, str]]


class _Json(DefaultJSONProvider):
    sort_keys = False

    @staticmethod
    def default(value: Any) -> str:
        if not isinstance(value, datetime):
            raise TypeError(f"{type(value).__name__} has no JSON form")
        return value.isoformat().replace("+00:00", "Z")


def web_app(service: Service) -> Flask:
    apply_backlogs(service.database, _SECONDS_FOR_BACKLOGS)
    app = Flask(__name__)
    app.json = _Json(app)
    # Cloud Run ends TLS in front of the service, and a receiver URL must still say https.
    app.wsgi_app = ProxyFix(app.wsgi_app, x_for=0, x_proto=1)  # type: ignore[method-assign]
    app.register_blueprint(receiver_routes(service.database))
    app.register_blueprint(api_routes(service))
    app.register_error_handler(RefusedError, _refused)
    app.register_error_handler(HTTPException, _http_error)
    app.register_error_handler(OperationalError, _database_away)
    app.register_error_handler(PoolTimeoutError, _database_away)

    app.before_request(lambda: admit(service.database))

    @app.get("/health")
    @needs("no token")
    def health() -> dict[str, str]:
        with service.database.reading() as connection:
            connection.execute(select(1))
        return {"status": "ok"}

    @app.get("/")
    @needs("no token")
    def page() -> Response:
        return app.send_static_file("index.html")

    @app.after_request
    def harden(response: Response) -> Response:
        response.headers.update(_HEADERS)
        return response

    return app


def _refused(error: RefusedError) -> _Answer:
    status = _STATUSES.get(type(error), 400)
    return {"error": str(error)}, status, {"WWW-Authenticate": "Bearer"} if status == 401 else {}


def _http_error(error: HTTPException) -> _Answer:
    headers = {name: value for name, value in error.get_headers() if name != "Content-Type"}
    # Spark's listener takes `transport.endpoint` as a path, and escapes a query in it.
    message = _ESCAPED_QUERY if request.path.startswith("/api/v1/lineage?") else error.description or error.name
    return {"error": message}, error.code or 500, headers


def _database_away(error: Exception) -> _Answer:
    current_app.logger.error("The database is unavailable: %s", getattr(error, "orig", error))
    # 503 is the one server error that both the Java and the Python client try again.
    return {"error": "The database is unavailable. Send the request again."}, 503, {"Retry-After": "1"}
