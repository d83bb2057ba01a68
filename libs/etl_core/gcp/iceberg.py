"""Signing in to an Iceberg REST catalog."""

from typing import Any
from urllib.parse import urlsplit

from etl_core.destinations.locations import IcebergLocation
from etl_core.errors import UnavailableError
from etl_core.gcp.clients import Google
from etl_core.gcp.secrets import read_token


def catalog_url(google: Google, location: IcebergLocation) -> str:
    """Where the catalog answers. BigLake is reached as every other Google API is."""
    if location.is_googles and google.endpoint:
        return google.endpoint + urlsplit(location.catalog_uri).path
    return location.catalog_uri


def catalog_session(google: Google, location: IcebergLocation) -> Any:
    """A `requests` session. Google's credentials go to Google alone."""
    import requests

    session = google.session() if location.is_googles and not location.token_secret else requests.Session()
    if location.is_googles:
        session.headers["x-goog-user-project"] = google.project
    if location.token_secret:
        if not location.catalog_uri.startswith("https:") and not location.is_on_this_machine:
            raise UnavailableError("A plain http iceberg_catalog_uri would show the token to the network. Use https.")
        session.headers["Authorization"] = f"Bearer {read_token(google, location.token_secret)}"
    return session
