"""The HTTP client for an Iceberg REST catalog, and the settings that say where it connects and how it signs in.

No error quotes a response's body, which can hold secrets.
"""

import base64
import json
import re
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlencode, urljoin, urlsplit

from pydantic import AfterValidator, Field, StringConstraints, model_validator
from requests import RequestException, Session
from requests.exceptions import SSLError

from etl_core.gcp.clients import unavailable_on_error
from etl_lineage.bootstrap import Service
from etl_lineage.catalogs.config import Project
from etl_lineage.catalogs.retries import Answer, call_seconds, retried_request
from etl_lineage.errors import CatalogError
from etl_lineage.security.secrets import REFERENCE
from etl_lineage.validation import Label, Name, Request

# So narrow that no two parsers can disagree about the host.
_URL = re.compile(r"https?://([A-Za-z0-9_.-]+|\[[0-9A-Fa-f:.]+\])(:\d{1,5})?(/[^\s?#\\]*)?", re.ASCII)
_NEEDS = {
    "none": set(),
    "basic": {"username", "secret"},
    "bearer": {"secret"},
    "oauth2": {"client_id", "secret", "token_url"},
    "google": {"project"},
}
# Anyone who reads the workspace sees a connector's headers. The others would steer the request, or fetch credentials.
_REFUSED_HEADER = re.compile(
    r"authorization|cookie|token|secret|password|key|delegation|metadata|^(host|connection|content-.*|transfer-.*)$",
    re.IGNORECASE,
)
_MAX_ANSWER_BYTES = 64 * 2**20
_MAX_REDIRECTS = 5
# The service's own Google token opens far more than a catalog, so no other host is ever sent it.
_BIGLAKE_HOST = "biglake.googleapis.com"


def check_url(url: str) -> str:
    try:
        if _URL.fullmatch(url) and urlsplit(url).port != 0:
            return url.rstrip("/")
    except ValueError:
        pass
    raise ValueError("must be an http or https URL with no user, password or query in it")


def _reference(text: str) -> str:
    if not REFERENCE.fullmatch(text):
        raise ValueError("must be a reference, env:NAME or projects/P/secrets/S/versions/V, never the secret itself")
    return text


def _plain_header(name: str) -> str:
    if not re.fullmatch("[A-Za-z0-9-]{1,100}", name) or _REFUSED_HEADER.search(name):
        raise ValueError(
            "must be a header's name, and neither carry a secret nor route the request. Secrets go in auth"
        )
    return name


Url = Annotated[Name, AfterValidator(check_url)]
_HeaderValue = Annotated[str, StringConstraints(pattern="^[!-~][ -~]*$", max_length=1000)]
Headers = Annotated[dict[Annotated[str, AfterValidator(_plain_header)], _HeaderValue], Field(max_length=20)]


class Auth(Request):
    type: Literal["none", "basic", "bearer", "oauth2", "google"] = "none"
    username: Label | None = None
    client_id: Label | None = None
    # The password, the token or the client's secret.
    secret: Annotated[Name, AfterValidator(_reference)] | None = None
    token_url: Url | None = None
    scope: Label = "catalog"
    # The project that Google bills for the calls.
    project: Project | None = None

    @model_validator(mode="after")
    def _complete(self) -> Self:
        given = {name for name in set().union(*_NEEDS.values()) if getattr(self, name)}
        if given != _NEEDS[self.type]:
            raise ValueError(f"type {self.type} takes {', '.join(sorted(_NEEDS[self.type])) or 'nothing else'}")
        if self.token_url and urlsplit(self.token_url).scheme != "https":
            raise ValueError("token_url must be https")
        return self


class GoneError(CatalogError):
    """The catalog has no such namespace or table, perhaps because it was dropped a moment ago."""


class DeniedError(CatalogError):
    """The catalog answered 403: the caller is signed in, but may not read this."""


class CatalogHttp:
    def __init__(self, session: Session, auth: Auth, service: Service, workspace_id: str) -> None:
        self._session, self._auth, self._service, self._workspace_id = session, auth, service, workspace_id
        self._authorization: str | None = None
        self._google_credentials: Any = None
        # requests reads a redirect's whole body, however large, unless it sees no target.
        session.get_redirect_target = lambda _: None  # type: ignore[method-assign, assignment]

    def get(self, url: str, query: dict[str, str | None]) -> bytes:
        encoded = urlencode({name: value for name, value in query.items() if value is not None})
        status, body = self._follow(url, encoded)
        if status in (401, 419) and self._auth.type == "oauth2":
            # The access token has expired.
            self._authorization = None
            status, body = self._follow(url, encoded)
        if status != 200:
            remedy = " Check the connector's auth." if status in (401, 403, 419) else ""
            raise {403: DeniedError, 404: GoneError}.get(status, CatalogError)(f"{url} answered {status}.{remedy}")
        return body

    def _follow(self, url: str, query: str) -> tuple[int, bytes]:
        """Sends a GET and follows redirects, checking each target before credentials are sent to it."""
        for _ in range(_MAX_REDIRECTS + 1):
            status, headers, body = self._send("GET", url, params=query, headers=self._headers(url))
            if status not in (301, 302, 303, 307, 308):
                return status, body
            try:
                target, _mark, query = urljoin(url, headers.get("Location", "")).partition("?")
                check_url(target)
            except ValueError:
                raise CatalogError(f"{url} redirects to something that is not a plain http or https URL.") from None
            url = target
        raise CatalogError(f"{url} redirects more than {_MAX_REDIRECTS} times.")

    def _headers(self, url: str) -> dict[str, str]:
        if self._auth.project:
            return self._google_headers(self._auth.project, url)
        if not self._auth.secret:
            return {}
        self._service.secrets.require_grant(self._workspace_id, self._auth.secret, url)
        self._authorization = self._authorization or self._authorize(self._auth.secret, self._auth.token_url or url)
        return {"Authorization": self._authorization}

    def _google_headers(self, project: str, url: str) -> dict[str, str]:
        from google.auth.transport.requests import Request

        target = urlsplit(url)
        if (target.scheme, target.hostname) != ("https", _BIGLAKE_HOST):
            raise CatalogError(f"Google's sign-in is sent only to https://{_BIGLAKE_HOST}, not to {target.hostname}.")
        headers: dict[str, str] = {}
        with unavailable_on_error("Signing in to Google"):
            self._google_credentials = self._google_credentials or self._service.google(project).session().credentials
            self._google_credentials.before_request(Request(), "GET", url, headers)
        return headers | {"x-goog-user-project": project}

    def _authorize(self, reference: str, url: str) -> str:
        auth = self._auth
        secret = self._service.secrets.read(self._workspace_id, reference, url, self._service.google)
        if auth.type == "basic":
            return f"Basic {base64.b64encode(f'{auth.username}:{secret}'.encode()).decode()}"
        token = secret
        if auth.type == "oauth2":
            form = {"grant_type": "client_credentials", "client_id": auth.client_id, "scope": auth.scope}
            status, _, body = self._send("POST", url, data={**form, "client_secret": secret})
            try:
                token = str(json.loads(body)["access_token"])
            except (ValueError, LookupError, TypeError, RecursionError):
                raise CatalogError(f"{url} answered {status} and no access token. Check the client.") from None
        if not re.fullmatch(r"[!-~]+", token):
            raise CatalogError("The catalog's token has characters that a header cannot carry.")
        return f"Bearer {token}"

    def _send(self, method: str, url: str, **request: Any) -> Answer:
        try:
            return retried_request(lambda: self._send_once(method, url, **request))
        except SSLError:
            raise CatalogError(
                f"TLS to {url} failed, or its certificate could not be verified. "
                "To trust a private authority, set REQUESTS_CA_BUNDLE for the service."
            ) from None
        except (RequestException, OSError, ValueError) as error:
            # Raises its own error if it was the sync's time that ran out.
            call_seconds()
            raise CatalogError(f"{url} could not be reached ({type(error).__name__}).") from None

    def _send_once(self, method: str, url: str, **request: Any) -> Answer:
        options: dict[str, Any] = {"stream": True, "allow_redirects": False, "timeout": call_seconds()}
        with self._session.request(method, url, **options, **request) as response:
            body = bytearray()
            for chunk in response.iter_content(2**16):
                call_seconds()
                body += chunk
                if len(body) > _MAX_ANSWER_BYTES:
                    raise CatalogError(f"{url} answered with more than {_MAX_ANSWER_BYTES // 2**20} MiB.")
            return Answer(response.status_code, response.headers, bytes(body))
