"""Names each request as Google would, such as storage.objects.get, and hands it to that call's handler."""

import re
import threading
from collections import Counter
from collections.abc import Callable, Sequence
from functools import cache
from urllib.parse import unquote

from werkzeug.exceptions import HTTPException
from werkzeug.routing import BaseConverter, Map, MapAdapter, Rule

from etl_local.server.faults import Faults
from etl_local.server.json_api import ApiError, Json, Request, Response, Route

_CALLER = re.compile("/as/([a-z-]+)")


def endpoint_as(caller: str, endpoint: str) -> str:
    """The endpoint for a caller that has an identity in the cloud, such as `trigger` for sa-<prefix>-trigger."""
    return f"{endpoint}/as/{caller}"


class Router:
    def __init__(self, routes: Sequence[Route], faults: Faults) -> None:
        # The number of calls so far, by name and by service.
        self.calls: Counter[str] = Counter()
        # Tests set this. It gets the caller, the call's name, the request and its variables, and raises to refuse.
        self.guard: Callable[[str, str, Request, list[str]], None] | None = None
        self._routes = routes
        self._faults = faults
        self._rules = _rules(tuple((route.method, route.path) for route in routes))
        self._lock = threading.Lock()

    def dispatch(self, method: str, request: Request) -> Json | Response:
        """Every call to every service passes through here, with its name known before its handler runs."""
        caller = ""
        if named := _CALLER.match(request.path):
            caller, request.path = named[1], request.path[named.end() :]
        try:
            # The path is still percent-encoded, since an object's name can hold slashes.
            index, variables = self._rules.match(request.path, method)
        except HTTPException:
            raise ApiError(501, f"The local stage does not serve {method} {request.path}.") from None
        route: Route = self._routes[index]
        arguments = [unquote(value, errors="strict") for value in variables.values()]
        with self._lock:
            self.calls[route.name] += 1
            self.calls[route.name.partition(".")[0]] += 1
        if self.guard:
            self.guard(caller, route.name, request, arguments)
        failure = self._faults.take_failure(route.name)
        if failure is None:
            return route.handler(request, *arguments)
        if failure.after:
            route.handler(request, *arguments)
        raise ApiError(failure.status, failure.message, reason=failure.reason)


class _ResourceName(BaseConverter):
    """Matches a resource name in Google's notation: <resource("projects/*/topics/*"):name>."""

    part_isolating = False

    def __init__(self, url_map: Map, template: str) -> None:
        super().__init__(url_map)
        self.regex = template.replace("*", "[^/]+")


@cache
def _rules(methods_and_paths: tuple[tuple[str, str], ...]) -> MapAdapter:
    """Each rule's endpoint is its index. Cached, since compiling the rules takes longer than starting a server."""
    rules = [Rule(path, methods=[method], endpoint=index) for index, (method, path) in enumerate(methods_and_paths)]
    return Map(rules, converters={"resource": _ResourceName}, merge_slashes=False, redirect_defaults=False).bind("")
