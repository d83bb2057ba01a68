"""Two versions of a transform that gives other rows each time it is applied."""


def code_as_number(rows):
    return rows.withColumn("code", rows.n).withColumn("n", rows.n * 10)


def code_as_text(rows):
    return rows.withColumn("code", rows.n.cast("string")).withColumn("n", rows.n * 10)
