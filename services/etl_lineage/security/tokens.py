"""Bearer tokens. Each belongs to one workspace, and only its hash is kept."""

import hashlib
import secrets
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, Literal

from sqlalchemy import bindparam, func, insert, literal, select, update

from etl_lineage.db.database import Database
from etl_lineage.db.tables import tokens
from etl_lineage.errors import ForbiddenError, InvalidError, NotFoundError, UnauthenticatedError
from etl_lineage.validation import Key, Request, checked

# A producer gets ingest, which only sends events. write can do everything.
Scope = Literal["read", "ingest", "write"]

_VALID = select(tokens.c.workspace_id, tokens.c.scope, tokens.c.name).where(
    tokens.c.sha256 == bindparam("sha256"), tokens.c.revoked_at.is_(None)
)


@dataclass(frozen=True)
class Caller:
    workspace_id: str
    scope: str
    token_name: str

    def require_scope(self, scope: Scope) -> None:
        if self.scope not in (scope, "write"):
            raise ForbiddenError(f"This needs a token with {scope} scope, and this one has {self.scope} scope.")

    def require_workspace(self, workspace_id: object) -> None:
        if not workspace_id:
            raise InvalidError("workspace_id: Field required")
        if workspace_id != self.workspace_id:
            raise ForbiddenError("workspace_id: the token belongs to another workspace.")


class _NewToken(Request):
    workspace: Key
    scope: Scope


def create_token(database: Database, workspace_id: str, scope: str, name: str = "") -> str:
    checked(_NewToken, {"workspace": workspace_id, "scope": scope})
    token_id = secrets.token_hex(4)
    # It starts with its id, so that whoever finds a leaked token knows which one to revoke.
    token = f"lakedrop_{token_id}_{secrets.token_hex(32)}"
    row = {"id": token_id, "workspace_id": workspace_id, "scope": scope, "name": name, "sha256": _hash(token)}
    with database.writing() as connection:
        connection.execute(insert(tokens).values(**row, created_at=datetime.now(UTC)))
    return token


def list_tokens(database: Database, workspace_id: str | None = None) -> list[dict[str, Any]]:
    query = select(*(column for column in tokens.c if column is not tokens.c.sha256)).order_by(tokens.c.created_at)
    if workspace_id:
        query = query.where(tokens.c.workspace_id == workspace_id)
    with database.reading() as connection:
        return [row._asdict() for row in connection.execute(query)]


def revoke_token(database: Database, token_id: str) -> None:
    revoked_at = func.coalesce(tokens.c.revoked_at, literal(datetime.now(UTC), tokens.c.revoked_at.type))
    with database.writing() as connection:
        if not connection.execute(update(tokens).where(tokens.c.id == token_id).values(revoked_at=revoked_at)).rowcount:
            raise NotFoundError("No token has that id. `token list` shows the ids.")


def authenticate(database: Database, token: str) -> Caller:
    with database.reading() as connection:
        row = connection.execute(_VALID, {"sha256": _hash(token)}).first()
    if row is None:
        raise UnauthenticatedError("Send a valid token as `Authorization: Bearer TOKEN`.")
    return Caller(row.workspace_id, row.scope, row.name)


def _hash(token: str) -> str:
    # A token holds 256 random bits, so a slow or salted hash would add nothing.
    return hashlib.sha256(token.encode()).hexdigest()
