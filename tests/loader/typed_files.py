"""Parquet and Avro files, as their usual writers make them."""

import io
import zlib

import fastavro
import pyarrow as pa
import pyarrow.parquet as pq

SYNC = b"0123456789abcdef"


def parquet(table, **options):
    pq.write_table(pa.table(table), file := io.BytesIO(), **options)
    return file.getvalue()


def record(name="row", /, **fields):
    return {"type": "record", "name": name, "fields": [{"name": key, "type": kind} for key, kind in fields.items()]}


def logical(kind, name, /, **more):
    return {"type": kind, "logicalType": name, **more}


def encoded(schema, value):
    fastavro.schemaless_writer(file := io.BytesIO(), schema, value)
    return file.getvalue()


def avro(schema, records, codec="null", block_bytes=16000):
    by_arrow = {
        "snappy": lambda data: pa.compress(data, "snappy", asbytes=True) + zlib.crc32(data).to_bytes(4),
        "zstandard": lambda data: pa.compress(data, "zstd", asbytes=True),
        "lz4": lambda data: len(data).to_bytes(4, "little") + pa.compress(data, "lz4_raw", asbytes=True),
    }
    own = "null" if codec in by_arrow else codec
    fastavro.writer(file := io.BytesIO(), schema, records, own, block_bytes, sync_marker=SYNC)
    if own == codec:
        return file.getvalue()
    # fastavro needs other libraries for these.
    blocks = fastavro.block_reader(io.BytesIO(file.getvalue()))
    packed = [(block.num_records, by_arrow[codec](block.bytes_.getvalue())) for block in blocks]
    return container(blocks.metadata["avro.schema"], packed, codec)


def container(schema_text, blocks, codec="null"):
    """An Avro file of these blocks, each a number of records and their bytes."""
    metadata = encoded({"type": "map", "values": "string"}, {"avro.schema": schema_text, "avro.codec": codec})
    return (
        b"Obj\x01"
        + metadata
        + SYNC
        + b"".join(encoded("long", n) + encoded("bytes", data) + SYNC for n, data in blocks)
    )
