"""Brings the rows of releases 0.1.0 and 0.2.0 up to date."""

from alembic import op
from sqlalchemy import JSON, Text, column, func, table

revision = "3"
down_revision = "2"


def upgrade() -> None:
    # 0.1.0's events join the backlog, which fills in revision 2's columns. The graph stays readable meanwhile.
    op.execute("UPDATE events SET applied = false WHERE step_id IS NULL")
    for end in ("input", "output"):
        node, order = column(end, JSON), column(f"{end}_order", Text)
        start = func.substr(node["uri"].as_string(), 1, 500)
        op.execute(table("links", node, order).update().where(order == "").values({order: start}))
    # 0.2.0 wrote a prefix before the hash of an ingest token.
    op.execute("UPDATE tokens SET sha256 = substr(sha256, 8) WHERE scope = 'ingest' AND length(sha256) > 64")
