"""drop and hash, however a file spells or flattens the key."""

import json
import unicodedata
from random import Random

import pytest

from etl_core.config.feed import Feed
from etl_core.model.loads import Failed
from etl_loader.schema.declarations import ColumnsError, feed_declarations
from tests.loader.declarations.test_redaction import digest, leaks
from tests.loader.table import EXACT, TINY, Table, Tuning, lines

FIELDS = {
    "ssn": {"drop": True},
    "customer.ssn": {"drop": True},
    "phones[]": {"hash": True},
    "prénom": {"drop": True},
    "users.*.tax id": {"hash": True},
}
SECRET = "s-7391-"


@pytest.mark.parametrize(
    ("record", "row"),
    [
        *(
            ({key: SECRET}, {})
            for key in ("ssn ", "\ufeffssn", "$ssn", "ｓｓｎ", "ssn[0]", "0.ssn", "pre\u0301nom", "prenom")
        ),
        *(({key: SECRET}, {}) for key in ("customer[ssn]", "customer['ssn']", "customer[0][ssn]", "$.customer.ssn")),
        ({"customer[0]": {"ssn": SECRET, "n": 1}}, {"customer_0": {"n": 1}}),
        ({"customer ": {" ssn": SECRET, "n": 1}}, {"customer": {"n": 1}}),
        ({"customer": {"0": {"ssn": SECRET, "n": 1}, "1": "x"}}, {"customer": {"_0": {"n": 1}, "_1": "x"}}),
        ({"phones[0]": SECRET}, {"phones_0": digest(SECRET)}),
        ({"users[ann][tax_id]": SECRET}, {"users_ann_tax_id": digest(SECRET)}),
    ],
    ids=ascii,
)
def test_a_key_that_is_named_as_a_protected_one_or_flattens_to_it_is_protected(either_path, record, row):
    loaded = either_path.load(lines({"id": 1} | record) * 3, fields=FIELDS)

    assert loaded.rows == [{"id": 1} | row] * 3
    assert not leaks(either_path, loaded)


def test_keys_that_only_start_or_end_alike_are_stored(either_path):
    record = dict.fromkeys(["ssn_checked", "ssn_2", "_ssn", "has_ssn", "customer_id", "customer_1", "users_count"], "x")

    assert either_path.load(lines(record) * 3, fields=FIELDS).rows == [record] * 3


def test_a_nested_key_is_in_doubt_when_its_flat_name_is_protected(either_path):
    fields = {"user_id": {"hash": True}}

    assert either_path.load(lines({"user": "ann"}) * 3, fields=fields).rows == [{"user": "ann"}] * 3
    assert "The key user.id differs" in either_path.refusal(lines({"user": {"id": 1}}), fields=fields)


@pytest.mark.parametrize(
    ("options", "row"),
    [({"drop": True}, {}), ({"hash": True}, {"customer_ssn": digest("x")}), ({"drop": False}, {"customer_ssn": "x"})],
)
def test_each_remedy_for_a_doubtful_key_works(either_path, options, row):
    text = lines({"id": 1, "customer_ssn": "x", "customer": {"ssn": SECRET}}) * 3
    assert "with drop or hash, or with drop = false" in either_path.refusal(text, fields=FIELDS)

    loaded = either_path.load(text, fields=FIELDS | {"customer_ssn": options})

    assert loaded.rows == [{"id": 1} | row] * 3
    assert not leaks(either_path, loaded)


def test_a_value_that_two_declarations_reach_is_hashed_once(either_path):
    fields = {"u.*": {"hash": True}, "u.a": {"hash": True}}

    assert either_path.load(lines({"u": {"a": "x"}}) * 3, fields=fields).rows == [{"u": {"a": digest("x")}}] * 3


def test_a_declaration_that_met_only_another_spelling_has_matched(table):
    assert "matched no value" not in table.load(lines({"id": 1, "ssn ": 1}), fields={"ssn": {"drop": True}}).notes


def test_a_value_in_the_object_s_name_cannot_be_protected():
    with pytest.raises(ColumnsError, match="path_columns takes ssn from the object's name"):
        feed_declarations(Feed(path_columns=("ssn",), columns={"ssn": {"hash": True}}), None)


# How a feed's settings wrap the JSON texts of its records.
WRAPPINGS = [
    ({}, "\n".join),
    ({"path_columns": ("shop",), "name": "input/shop=a/1.json"}, "\n".join),
    ({"records_path": "data", "envelope_fields": ("by",)}, lambda texts: f'{{"by":1,"data":[{",".join(texts)}]}}'),
    ({"records_path": "*"}, lambda texts: "{" + ",".join(f'"k{n}":{text}' for n, text in enumerate(texts)) + "}"),
]


@pytest.mark.parametrize(("settings", "wrapped"), WRAPPINGS, ids=["plain", "path", "envelope", "entries"])
@pytest.mark.parametrize("record", [json.dumps({"ssn": SECRET}), [{"ssn": SECRET}, None]], ids=["text", "array"])
def test_a_record_that_is_no_object_is_rejected_whatever_is_added_to_it(either_path, settings, wrapped, record):
    text = wrapped(['{"id":1}', json.dumps(record), '{"id":2}'])

    loaded = either_path.load(text, fields=FIELDS, max_rejected_fraction=1, **settings)

    assert loaded.counts.rejected
    assert not leaks(either_path, loaded)


def respelled(random, key):
    others = [f"{key} ", f"\ufeff{key}", f"@{key}", unicodedata.normalize("NFD", key), key.replace(" ", "_")]
    return random.choices([key, random.choice(others), key.upper()], [10, 10, 1])[0]


def holding(random, keys):
    """An object with the secret at these keys, each respelled, and each level nested or flattened."""
    key, *rest = (respelled(random, key) for key in keys)
    while rest and random.random() < 0.5:
        key += random.choices([".{}", "[{}]", "[0].{}", ".0.{}", "_{}", "__{}", "/{}"], [5, 5, 5, 5, 1, 1, 1])[0]
        key = key.format(rest.pop(0))
    value = holding(random, rest) if rest else random.choice([SECRET, 87391739173, [SECRET], {SECRET: 1}])
    value = random.choice([value, value, [value], [[value]], [value, 1], json.dumps(value)])
    return {key + random.choice(["", "", "[0]", ".1"]): value, "n": random.choice([1, "x"])}


@pytest.mark.parametrize("seed", range(8))
def test_the_value_is_in_nothing_that_is_stored_or_reported(seed):
    random, rows = Random(seed), 0
    paths = [["ssn"], ["customer", "ssn"], ["phones"], ["prénom"], ["users", "ann", "tax id"]]
    for _ in range(20):
        records = [holding(random, random.choice(paths)) for _ in range(2)]
        texts = [json.dumps(random.choices([each, json.dumps(each), [each, None]], [8, 1, 1])[0]) for each in records]
        settings, wrapped = random.choice(WRAPPINGS)
        text, table = wrapped(texts * 3), Table(random.choice([EXACT, TINY, Tuning(sample_bytes=1, wary_bytes=1)]))
        if random.random() < 0.5:
            # The keys have columns from before they were declared, so the fast path knows them.
            table.load_together([text.replace("7391", "0")], max_rejected_fraction=1, **settings)
            table.as_left_by_0_2_0(FIELDS)
        fields = FIELDS | random.choice(
            [{}, {"customer": "json"}, {"users": "json"}, {"n": {"type": "integer", "min": 2}}]
        )

        (result,) = table.load_together([text], fields=fields, max_rejected_fraction=1, **settings)

        assert not leaks(table, result), text
        rows += 0 if isinstance(result, Failed) else result.counts.rows
    assert rows > 20
