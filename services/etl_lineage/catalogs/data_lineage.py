"""Reads links from Google Data Lineage. A link names no run, so each becomes an OpenLineage job event."""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from operator import itemgetter
from typing import Any

from etl_core.errors import OutOfTimeError
from etl_core.gcp.clients import Google
from etl_lineage.catalogs.config import CatalogTable
from etl_lineage.catalogs.retries import call_seconds, retried_call

# The most that `searchLinks` returns in a page and `batchSearchLinkProcesses` takes in a call.
_PAGE = 100
# Each stage's state bucket, where the pipeline stages rows on their way to the output.
_STATE_BUCKET_SUFFIX = "-etl-state"


@dataclass(frozen=True)
class LinkSearch:
    status: str
    reason: str | None = None
    links: int = 0
    events: Sequence[bytes] = ()


def search_google(google: Callable[[str], Google], tables: Sequence[CatalogTable]) -> LinkSearch:
    """Searches upstream and downstream of every table. If one location fails, the others' links are kept."""
    names: dict[tuple[str, str], list[str]] = defaultdict(list)
    for table in tables:
        for location in table.lineage_locations if table.lineage_project else ():
            names[str(table.lineage_project), location] += qualified_names(table.uri)
    if not any(names.values()):
        return LinkSearch("off", "No table of this connector has a project and a location in which to search.")

    from google.api_core.exceptions import GoogleAPIError
    from google.auth.exceptions import GoogleAuthError

    events: set[bytes] = set()
    count, reason = 0, None
    denied: list[str] = []
    for (project, location), wanted in filter(itemgetter(1), names.items()):
        try:
            with google(project).data_lineage() as client:
                search = _Search(client, f"projects/{project}/locations/{location}", denied)
                # Table by table, so that what was read before a failure is kept.
                for links in search.links(wanted):
                    events.update(search.events(links))
                    count += len(links)
        except (GoogleAPIError, GoogleAuthError, OSError) as error:
            reason = _remedy(error, project, location)
        except OutOfTimeError as error:
            reason = str(error)
    if reason:
        return LinkSearch("unavailable", reason, count, sorted(events))
    if denied:
        reason = f"Denied, and skipped: {len(denied)}, such as {denied[0]}. Grant roles/datalineage.viewer for them."
    elif not count:
        # Google leaves out, without an error, links from the projects that the caller may not read.
        reason = "No links found. If there should be some, check lineage_locations and roles/datalineage.viewer."
    return LinkSearch("available", reason, count, sorted(events))


class _Search:
    def __init__(self, client: Any, parent: str, denied: list[str]) -> None:
        self._client, self._parent, self._denied = client, parent, denied
        self._job_name = cache(self._read_job_name)

    def links(self, names: Sequence[str]) -> Iterator[dict[str, Any]]:
        """Yields each name's links, without repeats. A name that is denied is skipped, unless all are."""
        from google.api_core.exceptions import Forbidden

        seen: set[str] = set()
        denied: list[str] = []
        for name in names:
            try:
                links = {link.name: link for link in self._links_of(name) if link.name not in seen}
            except Forbidden as error:
                denied.append(name)
                if _is_disabled(error) or len(denied) == len(names):
                    raise
            else:
                seen.update(links)
                yield links
        self._denied += denied

    def _links_of(self, name: str) -> Iterator[Any]:
        for end in ("source", "target"):
            request = {"parent": self._parent, end: {"fully_qualified_name": name}, "page_size": _PAGE}
            for link in self._client.search_links(request=request, **retried_call()):
                # Raises once the sync's time is up, which the client's later pages would not notice.
                call_seconds()
                if not any(dataset["namespace"].endswith(_STATE_BUCKET_SUFFIX) for dataset in _ends(link)):
                    yield link

    def events(self, links: dict[str, Any]) -> Iterator[bytes]:
        names = list(links)
        for start in range(0, len(names), _PAGE):
            batch, jobs = names[start : start + _PAGE], defaultdict(list)
            request = {"parent": self._parent, "links": batch, "page_size": _PAGE}
            for process in self._client.batch_search_link_processes(request=request, **retried_call()):
                for info in process.links:
                    jobs[info.link].append((self._job_name(process.process), info.end_time))
            for name in batch:
                link = links[name]
                source, target = _ends(link)
                for job, seen_at in jobs[name] or [("unknown process", None)]:
                    event = {
                        "eventTime": (seen_at or link.end_time or link.start_time).isoformat(),
                        "job": {"namespace": "google", "name": job},
                        "inputs": [source],
                        "outputs": [target],
                    }
                    yield json.dumps(event).encode()

    def _read_job_name(self, process: str) -> str:
        from google.api_core.exceptions import Forbidden, NotFound

        try:
            return str(self._client.get_process(name=process, **retried_call()).display_name or process)
        except (Forbidden, NotFound):
            # The process has expired, or lies in a project where only its links can be read.
            return process


def _ends(link: Any) -> tuple[dict[str, str], dict[str, str]]:
    return openlineage_name(link.source.fully_qualified_name), openlineage_name(link.target.fully_qualified_name)


def _is_disabled(error: Exception) -> bool:
    return "SERVICE_DISABLED" in f"{error} {getattr(error, 'details', '')}" or "is disabled" in str(error)


def _remedy(error: Exception, project: str, location: str) -> str:
    if getattr(error, "code", None) != 403:
        return f"Google Data Lineage in {project}, {location} could not be read: {error}. The next sync tries again."
    if _is_disabled(error):
        return (
            f"The Data Lineage API is disabled in {project}. "
            f"Run: gcloud services enable datalineage.googleapis.com --project {project}"
        )
    return f"The service may not read lineage in {project}. Grant its identity roles/datalineage.viewer there."


_SEGMENT = re.compile(r"`((?:[^`]|``)*)`|([^.]+)")
_SYSTEMS = {"gs": "gcs", "s3": "s3"}


def qualified_names(uri: str) -> list[str]:
    """Google's possible names for a folder or table. Its docs do not say whether a slash needs backticks."""
    scheme, _, rest = uri.partition("://")
    if not rest:
        return ["bigquery:" + ".".join(map(_quoted, uri.rsplit(".", 2)))]
    if scheme not in _SYSTEMS:
        return []
    bucket, _, path = rest.partition("/")
    root = f"{_SYSTEMS[scheme]}:{_quoted(bucket)}"
    if not path:
        return [root]
    return sorted({f"{root}.{_quoted(path)}", f"{root}.{_quoted(path, also='/')}"})


def openlineage_name(qualified: str) -> dict[str, str]:
    system, _, rest = qualified.partition(":")
    first, *others = [plain or quoted.replace("``", "`") for quoted, plain in _SEGMENT.findall(rest)] or [""]
    path = ".".join(others)
    if first and system in ("gcs", "s3"):
        return {"namespace": f"{'gs' if system == 'gcs' else system}://{first}", "name": path.strip("/") or "/"}
    if system == "filesystem" and first == "localhost":
        return {"namespace": "file", "name": f"/{path.lstrip('/')}"}
    if system == "bigquery" and len(others) == 2:
        return {"namespace": system, "name": f"{first}.{path}"}
    return {"namespace": system or "google", "name": rest or qualified}


def _quoted(segment: str, also: str = "") -> str:
    return f"`{segment.replace('`', '``')}`" if re.search(rf"[.:\s`{also}]", segment) else segment
