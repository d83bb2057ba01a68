"""Reads recorded statements as a JSON list, and prints for each ZetaSQL's complaint, or null.

It runs in an environment of its own, from requirements/zetasql.txt.
"""

import json
import sys

from zetasql.api import Analyzer, CatalogBuilder, TableBuilder, TypeFactory
from zetasql.core.exceptions import ZetaSQLError
from zetasql.types import (
    AnalyzerOptions,
    LanguageFeature,
    LanguageOptions,
    ProductMode,
    TypeKind,
    ZetaSQLBuiltinFunctionOptions,
)

KINDS = {"INTEGER": "INT64", "FLOAT": "DOUBLE", "FLOAT64": "DOUBLE", "BOOLEAN": "BOOL"}


def scalar(name):
    return TypeFactory.create_simple_type(getattr(TypeKind, f"TYPE_{KINDS.get(name, name)}"))


def field_type(field):
    members = [(member["name"], field_type(member)) for member in field.get("fields", [])]
    one = TypeFactory.create_struct_type(members) if members else scalar(field["type"])
    return TypeFactory.create_array_type(one) if field.get("mode") == "REPEATED" else one


def parameter(declared):
    kind = declared["parameterType"]
    one = scalar(kind.get("arrayType", kind)["type"])
    whole = TypeFactory.create_array_type(one) if "arrayType" in kind else one
    return AnalyzerOptions.QueryParameter(name=declared["name"], type=whole)


def complaint(statement):
    language = LanguageOptions.maximum_features()
    language.product_mode = ProductMode.PRODUCT_EXTERNAL
    # BigQuery has this statement, which the analyser leaves off.
    language.enabled_language_features.append(LanguageFeature.FEATURE_ALTER_COLUMN_SET_DATA_TYPE)
    catalog = CatalogBuilder("bigquery").with_builtin_functions(
        ZetaSQLBuiltinFunctionOptions(language_options=language)
    )
    for name, fields in statement["tables"].items():
        table = TableBuilder(name)
        for field in fields:
            table.add_column(field["name"], field_type(field))
        catalog.add_table(table.build())
    options = AnalyzerOptions(language_options=language, query_parameters=list(map(parameter, statement["parameters"])))
    try:
        Analyzer(options, catalog.build()).analyze_statement(statement["sql"])
    except ZetaSQLError as error:
        return str(error)
    return None


if __name__ == "__main__":
    json.dump([complaint(statement) for statement in json.load(sys.stdin)], sys.stdout)
