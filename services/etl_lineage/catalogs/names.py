"""One spelling for each dataset: a URI, or a BigQuery table id."""

import re

from etl_core.model.loads import digest

_SCHEMES = {"gcs": "gs", "s3a": "s3", "s3n": "s3"}
_STORES = ("gs://", "s3://", "file://", "hdfs://", "abfs://", "abfss://", "wasbs://", "dbfs:")
_PARTITION = re.compile(r"[^=]+=[^=]*|(19|20)\d\d-?(0[1-9]|1[0-2])-?(0[1-9]|[12]\d|3[01])")
# The deepest folder that a catalog can declare, which bounds the look-ups for one name.
MAX_FOLDER_DEPTH = 32


def dataset_uri(namespace: str, name: str) -> str:
    if namespace == "bigquery":
        # "$" picks a partition of the table, and "@" a snapshot.
        return re.split("[$@]", name)[0] or name
    if namespace in ("file", "dbfs"):
        namespace += ":"
    if ":" not in namespace:
        return f"{namespace}:{name}"
    return location_uri(f"{namespace.rstrip('/')}/{name.lstrip('/')}")


def location_uri(location: str) -> str:
    scheme, colon, rest = location.partition(":")
    if not colon:
        return f"file://{location.rstrip('/')}" if location.startswith("/") else location
    if scheme == "file":
        return f"file:///{rest.strip('/')}"
    return f"{_SCHEMES.get(scheme, scheme)}:{rest.rstrip('/')}"


def uri_key(workspace_id: str, uri: str) -> str:
    """The digest by which rows are looked up. It includes the workspace, so a look-up cannot reach another."""
    return digest(workspace_id, uri)


def is_path(uri: str) -> bool:
    """Whether the URI is a storage location, as opposed to a table's name in a catalog."""
    return uri.startswith(_STORES)


def folders_above(uri: str) -> list[str]:
    """The folders that contain a path, from the deepest to the bucket."""
    if not is_path(uri):
        return []
    parts = uri.split("/")
    return ["/".join(parts[:end]) for end in range(min(len(parts) - 1, 3 + MAX_FOLDER_DEPTH), 2, -1)]


def without_partitions(uri: str) -> str:
    """Cuts trailing `key=value` and date folders, as Spark's listener does itself from version 1.39."""
    parts = uri.split("/")
    while is_path(uri) and len(parts) > 4 and _PARTITION.fullmatch(parts[-1]):
        parts.pop()
    return "/".join(parts)
