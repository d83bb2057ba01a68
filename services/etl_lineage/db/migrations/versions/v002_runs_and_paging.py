"""Columns and tables to filter and delete runs, to read the graph by pages, and to rebind a provider."""

from alembic import op
from sqlalchemy import JSON, Column, DateTime, Text, inspect

revision = "2"
down_revision = "1"


def upgrade() -> None:
    # Release 0.2.0 made these changes and recorded them in this table, leaving its database at revision 1.
    if inspect(op.get_bind()).has_table("alembic_additions"):
        op.drop_table("alembic_additions")
        return

    op.add_column("connectors", Column("skipped", JSON))
    op.add_column("providers", Column("former_connector_ids", JSON))

    op.add_column("events", Column("step_id", Text))
    op.create_index("events_by_step", "events", ["step_id"])

    op.add_column("datasets", Column("part_of_key", Text))
    op.create_index("datasets_by_folder", "datasets", ["part_of_key", "uri_key"])

    for name, kind in {"job_key": Text, "state": Text, "updated_at": DateTime, "overview": Text}.items():
        op.add_column("steps", Column(name, kind))
    op.create_index("steps_by_job", "steps", ["job_key", "is_listed", "started_at", "id"])
    op.create_index("steps_by_state", "steps", ["workspace_id", "state", "is_listed", "started_at", "id"])

    for end in ("input", "output"):
        op.add_column("links", Column(f"{end}_order", Text, nullable=False, server_default=""))
        op.drop_index(f"links_by_{end}", "links")
    op.create_index("links_by_input", "links", ["input_key", "has_columns", "output_order", "output_key"])
    op.create_index("links_by_output", "links", ["output_key", "has_columns", "input_order", "input_key"])

    op.create_table(
        "mentions",
        Column("id", Text, primary_key=True),
        Column("provider_id", Text, nullable=False),
        Column("step_id", Text, nullable=False),
        Column("subject_id", Text, nullable=False),
    )
    op.create_index("mentions_by_step", "mentions", ["step_id"])
    op.create_index("mentions_by_subject", "mentions", ["subject_id"])
    op.create_table(
        "replacements",
        Column("id", Text, primary_key=True),
        Column("provider_id", Text, nullable=False),
        Column("by_run_id", Text, nullable=False),
    )
