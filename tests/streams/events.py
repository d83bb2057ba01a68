"""Change events as Debezium and Datastream write them."""

import io
import json
from base64 import b64encode
from datetime import UTC, datetime

import fastavro

PLACEHOLDER = "__debezium_unavailable_value"
START = 1_772_359_200_000


def text(event):
    return json.dumps(event, separators=(",", ":"))


def jsonl(*events):
    return "".join(f"{text(event)}\n" for event in events)


def avro(schema, *events):
    fastavro.writer(file := io.BytesIO(), schema, events)
    return file.getvalue()


def unscaled(number):
    """A decimal's digits as Kafka Connect writes them."""
    return b64encode(number.to_bytes(number.bit_length() // 8 + 1, "big", signed=True)).decode()


def decimal_type(scale, precision=10):
    parameters = {"scale": str(scale), "connect.decimal.precision": str(precision)}
    return {"type": "bytes", "name": "org.apache.kafka.connect.data.Decimal", "parameters": parameters}


def time_type(name):
    return {"type": "int64", "name": f"io.debezium.time.{name}"}


def debezium(op, row, lsn, /, *, before=None, types=None, **source):
    """One of PostgreSQL's, a millisecond later for each step of its log. With `types`, it has a schema block."""
    before, after = (row, None) if op == "d" else (before, row)
    source = {"version": "2.7.3.Final", "connector": "postgresql", "ts_ms": START + (lsn or 0), "lsn": lsn} | source
    event = {"before": before, "after": after, "source": source, "op": op, "ts_ms": START, "transaction": None}
    if types is None:
        return event
    fields = [kind | {"field": name} for name, kind in types.items()]
    images = [{"type": "struct", "fields": fields, "field": name} for name in ("before", "after")]
    return {"schema": {"type": "struct", "fields": images}, "payload": event}


# Each gives a database's fields for the nth change. As text, they do not all sort as the log does.
DATASTREAM_LOGS = {
    "mysql": lambda n: {"log_file": f"mysql-bin.{999_999 + n // 20}", "log_position": 4 + n % 20 * 70},
    "postgresql": lambda n: {"lsn": f"{15 + n // 20:X}/{n % 20 * 70:X}"},
    "oracle": lambda n: {"scn": 98 + n // 4, "rs_id": f" 0x000073.{9 + n // 2:08x}.01d0 ", "ssn": 9 + n % 2},
}


def datastream(kind, row, number, database="postgresql", keys=("id",), *, seconds=1):
    """`kind` is a change_type, or "backfill"."""
    is_backfill, moment = kind == "backfill", datetime.fromtimestamp(START / 1000 + seconds, UTC)
    log = DATASTREAM_LOGS[database](number)
    if is_backfill:
        log = {name: type(value)() for name, value in log.items()}
    metadata = {"change_type": "INSERT" if is_backfill else kind, "is_deleted": kind.endswith("DELETE")}
    return {
        "uuid": f"event-{number}",
        "source_timestamp": moment.isoformat(timespec="milliseconds").replace("+00:00", "Z"),
        "read_method": f"{database}-{'backfill' if is_backfill else 'cdc'}",
        "sort_keys": [int(moment.timestamp() * 1000), *log.values()],
        "source_metadata": {"table": "items", "primary_keys": list(keys), **metadata, **log},
        "payload": row,
    }


def record(name, **fields):
    """An Avro record whose fields may all be null."""
    return {
        "type": "record",
        "name": name,
        "fields": [{"name": key, "type": ["null", kind]} for key, kind in fields.items()],
    }


def datastream_avro(row_type, *events):
    kinds = {str: "string", int: "long", bool: "boolean", list: {"type": "array", "items": "string"}}
    schema = record(
        "event",
        uuid="string",
        source_timestamp={"type": "long", "logicalType": "timestamp-millis"},
        read_method="string",
        sort_keys={"type": "array", "items": ["string", "long"]},
        source_metadata=record(
            "metadata", **{key: kinds[type(value)] for key, value in events[0]["source_metadata"].items()}
        ),
        payload=row_type,
    )
    return avro(schema, *(event | {"source_timestamp": event["sort_keys"][0]} for event in events))
