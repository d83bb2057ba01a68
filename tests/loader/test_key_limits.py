"""Keys that would make naming slow, or the schema large."""

from itertools import islice, product

from tests.loader.table import lines

LONG = "k" * 2**20


def test_thousands_of_keys_that_want_one_name_are_numbered(table):
    keys = ["".join(marks) for marks in islice(product("!#$%&()+,-", repeat=4), 3000)]

    (row,) = table.load(lines(dict.fromkeys(keys, 1) | {"unnamed_3": 2})).rows

    assert row == dict.fromkeys(["unnamed", *(f"unnamed_{n}" for n in range(2, 3002))], 1) | {"unnamed_3": 2}


def test_a_very_long_key_is_rescued_and_stays_out_of_the_schema_and_the_report(either_path):
    loaded = either_path.load(lines({"a": 1, LONG: {"b": 2}, "k" * 1024: 3}) * 2)

    assert (loaded.rows, loaded.rescued) == ([{"a": 1, "k" * 280: 3}] * 2, [{LONG: {"b": 2}}] * 2)
    assert "has a key of over 1,024 characters" in loaded.notes
    assert len(repr((loaded.staged, either_path.versions))) < 10_000


def test_a_nested_object_with_a_very_long_key_is_a_map(either_path):
    assert either_path.load(lines({"o": {LONG: 1}}) * 2).rows == [{"o": f'{{"{LONG}":1}}'}] * 2


def test_an_object_under_a_very_long_path_is_json_so_that_misfits_do_not_each_repeat_the_path(either_path):
    outer, inner = "p" * 600, "q" * 600

    loaded = either_path.load(lines({outer: {inner: [{"k": 1}, {"k": 2}, {"k": "x"}]}}) * 2)

    assert loaded.rows == [{"p" * 280: {"q" * 280: ['{"k":1}', '{"k":2}', '{"k":"x"}']}}] * 2


def test_endless_keys_that_hold_only_nulls_count_towards_the_limit_on_columns(table):
    records = [{f"o{n}": {f"k{n}x{inner}": None for inner in range(400)}} for n in range(150)]

    assert "past 9,000 columns" in table.refusal(lines(*records))
