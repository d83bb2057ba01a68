"""Secret Manager."""

import base64
import re

from etl_core.config.stage import Stage
from etl_core.deadline import call_timeout
from etl_core.errors import UnavailableError
from etl_core.gcp.clients import Google, unavailable_on_error

# RFC 2104 advises against a key shorter than the hash.
_SHORTEST_KEY = 32


def read_secret(google: Google, version: str) -> str:
    """The text of `projects/P/secrets/S/versions/V`. Raises what `Google.call` does."""
    answer = google.call("secretmanager", "GET", f"v1/{version}:access", timeout=call_timeout())
    # `echo TOKEN | gcloud secrets ...` stores a line end too.
    return base64.b64decode(answer["payload"].get("data", "")).decode(errors="replace").strip()


def read_token(google: Google, secret: str) -> str:
    """A secret that is fit for an Authorization header. Raises what `Google.call` does."""
    token = read_secret(google, secret)
    # Checked here because HTTP libraries quote a bad header in their errors.
    if not re.fullmatch("[!-~]+", token):
        raise UnavailableError(f"{secret} does not hold a token. Add a version with the token alone, on one line.")
    return token


def read_lineage_token(google: Google, secret: str) -> str:
    with unavailable_on_error(f"Reading lineage_token_secret ({secret})"):
        return read_token(google, secret)


def read_hash_key(google: Google, stage: Stage, version: str = "") -> bytes:
    version = version or stage.hash_key_secret
    with unavailable_on_error(f"Reading the key for hashed columns ({version})"):
        key = read_secret(google, version)
    if len(key) < _SHORTEST_KEY or not key.isascii():
        raise UnavailableError(
            f"{version} must hold at least {_SHORTEST_KEY} ASCII characters, as `openssl rand -hex 32` prints. "
            "Add such a version, and name it in the setting hash_key_secret."
        )
    return key.encode()
