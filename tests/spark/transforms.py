"""Transforms for the tests, in a module of their own so that they can be imported by name."""

from pyspark.sql import functions as F

from etl_core.errors import UnavailableError


def retype(rows):
    return rows.withColumn("id", F.col("id").cast("string")).withColumn("total", F.lit(1.5))


def with_total(rows):
    return rows.withColumn("total", F.lit(1.5))


def awkward_types(rows):
    return rows.select(
        "_source_record",
        "_rescued",
        F.lit("forged").alias("_load_id"),
        F.lit(7).alias("year"),
        F.lit(1).cast("tinyint").alias("odd.`name"),
        F.create_map(F.lit("k"), F.lit(1)).alias("map"),
        F.array(F.array(F.lit(1))).alias("grid"),
        F.array(F.lit(1), F.lit(None)).alias("gaps"),
        F.lit(None).alias("nothing"),
        F.array(F.struct(F.to_timestamp("at").alias("when?"))).alias("times"),
        F.lit("1.5").cast("decimal(38,18)").alias("exact"),
        F.col("at").cast("timestamp_ntz").alias("local"),
        F.lit(b"\xff").alias("bytes"),
    )


def refuse_twos(rows):
    return rows.where(F.assert_true(F.col("id") != 2, "two is not allowed").isNull())


def divide_in_python(rows):
    return rows.withColumn("share", F.udf(lambda id: 1 // (id - 1), "bigint")("id"))


def raise_at_once(rows):
    raise KeyError("rate")


def use_a_missing_column(rows):
    return rows.select("absent")


def drop_source_columns(rows):
    return rows.select("id")


def return_nothing(rows):
    pass


def drop_every_row(rows):
    return rows.where("id < 0")


def quote_the_row(rows):
    return rows.where(F.raise_error(F.col("note")).isNull())


def quote_the_row_in_python(rows):
    return rows.withColumn("n", F.udf(lambda note: int(note))("note"))


def reset_the_connection(rows):
    def look_up(id):
        raise ConnectionResetError

    return rows.withColumn("rate", F.udf(look_up)("id"))


def lose_the_network(rows):
    def look_up(id):
        raise UnavailableError("Reading the rates failed")

    return rows.withColumn("rate", F.udf(look_up)("id"))


def unchanged(rows):
    return rows
