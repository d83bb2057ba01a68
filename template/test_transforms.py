import pyarrow as pa

from transforms import trim_text


def test_only_your_own_text_is_trimmed():
    rows = pa.table({"customer": [" Ada ", None], "quantity": [2, 3], "_source_uri": ["a.json ", "b.json"]})

    trimmed = trim_text(rows)

    assert trimmed.to_pydict() == {"customer": ["Ada", None], "quantity": [2, 3], "_source_uri": ["a.json ", "b.json"]}
