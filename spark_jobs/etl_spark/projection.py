"""Between Spark's types and the table's: what a transform is given, and how its result is fitted to the table."""

from pyspark.sql import Column as Expression
from pyspark.sql import functions as F
from pyspark.sql import types as T

from etl_loader.schema.columns import MAX_DEPTH, Column, Columns
from etl_loader.staging.transforms.checks import require_distinct

_SPARK_TYPES = {"integer": "bigint", "float": "double", "json": "string", "bytes": "binary"}
_TABLE_TYPES: dict[type[T.DataType], str] = {
    T.BooleanType: "boolean",
    T.IntegralType: "integer",
    T.FloatType: "float",
    T.DoubleType: "float",
    T.BinaryType: "bytes",
    T.DateType: "date",
    T.TimestampType: "timestamp",
    T.TimestampNTZType: "timestamp",
    T.MapType: "json",
}


def spark_type(columns: Columns) -> str:
    return "struct<" + ",".join(f"`{column.name}`:{_spark_type(column)}" for column in columns) + ">"


def table_columns(fields: list[T.StructField], depth: int = 1) -> Columns:
    """The table's columns for Spark's fields. It leaves out what has no type, such as `lit(None)`."""
    require_distinct(field.name for field in fields)
    return tuple(column for field in fields if (column := _table_column(field.name, field.dataType, depth)))


def projected(column: Column, value: Expression | None = None) -> Expression:
    """The column's value, from the field of `value` that its key names; by default, from the DataFrame's column."""
    if column.retired or column.key is None:
        return F.lit(None).cast(_spark_type(column)).alias(column.name)
    source = F.col("`" + column.key.replace("`", "``") + "`") if value is None else value.getField(column.key)
    if column.repeated:
        # BigQuery cannot hold a null in an array.
        elements = F.filter(source, lambda element: element.isNotNull())
        return F.transform(elements, lambda element: _element(column, element)).alias(column.name)
    return _element(column, source).alias(column.name)


def _element(column: Column, value: Expression) -> Expression:
    if column.fields:
        return F.when(value.isNotNull(), F.struct(*(projected(inner, value) for inner in column.fields)))
    if column.type == "json":
        return F.to_json(value, {"timestampFormat": "yyyy-MM-dd'T'HH:mm:ss.SSSSSSXXX"})
    # A cast would read a timestamp that has no zone in the session's.
    return value if column.type == "timestamp" else value.cast(_SPARK_TYPES.get(column.type, column.type))


def _spark_type(column: Column) -> str:
    kind = spark_type(column.fields) if column.fields else _SPARK_TYPES.get(column.type, column.type)
    return f"array<{kind}>" if column.repeated else kind


def _table_column(name: str, kind: T.DataType, depth: int, *, repeated: bool = False) -> Column | None:
    if isinstance(kind, T.ArrayType):
        return Column(name, name, "json") if repeated else _table_column(name, kind.elementType, depth, repeated=True)
    if isinstance(kind, T.StructType):
        if depth >= MAX_DEPTH:
            return Column(name, name, "json", repeated)
        fields = table_columns(kind.fields, depth + 1)
        return Column(name, name, "object", repeated, fields) if fields else None
    if isinstance(kind, T.DecimalType):
        return Column(name, name, kind.simpleString(), repeated)
    known = next((ours for theirs, ours in _TABLE_TYPES.items() if isinstance(kind, theirs)), "string")
    return None if isinstance(kind, T.NullType) else Column(name, name, known, repeated)
