"""Steps between reading a file and publishing its rows. A feed names one in lakedrop.toml."""

import pyarrow as pa
import pyarrow.compute as pc


def trim_text(rows: pa.Table) -> pa.Table:
    """Removes the spaces around each text value. Columns that start with _ are Lakedrop's, and stay as they are."""
    for index, column in enumerate(rows.schema):
        if column.type == pa.string() and not column.name.startswith("_"):
            rows = rows.set_column(index, column, pc.utf8_trim_whitespace(rows[index]))
    return rows
