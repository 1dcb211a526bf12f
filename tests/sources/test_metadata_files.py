"""Metadata files as spreadsheets and scripts save them."""

import pytest

from ntnindex.errors import InputError
from ntnindex.sources.metadata_files import read_metadata_file

EXPECTED = {
    "a.jpg": {"sku": "007", "year": 2021, "price": 19.9, "sold": True, "note": 'é, "b"; c'},
    "b c.jpg": {"sku": "17", "year": 1999, "price": 5, "sold": False},
}
PLAIN = (
    "name,sku,year,price,sold,note\n"
    'a.jpg,007,2021,19.90,true,"é, ""b""; c"\nb c.jpg,17,1999,5,false,\n'
)
SEMICOLONS = (
    "name;sku;year;price;sold;note\n"
    'a.jpg;007;2021;19,90;TRUE;"é, ""b""; c"\nb c.jpg;17;1999;5;FALSE\n'
)
JSON_LINES = (
    '{"name": "a.jpg", "sku": "007", "year": 2021, "price": 19.9, "sold": true,'
    ' "note": "é, \\"b\\"; c"}\n\n'
    '{"name": "b c.jpg", "sku": "17", "year": 1999, "price": 5, "sold": false}'
)


def read_text(tmp_path, text, encoding="utf-8", text_keys=()):
    (path := tmp_path / "metadata.csv").write_bytes(text.encode(encoding))
    return {row.name: row.values for row in read_metadata_file(path, text_keys.__contains__)}


@pytest.mark.parametrize(
    "text",
    [
        PLAIN,
        "\ufeff" + PLAIN.replace("\n", "\r\n"),
        PLAIN.replace("\n", "\r"),
        "\n" + PLAIN.replace("\n", ",,\n") + ",,,,\n\n",
        PLAIN.replace("name,sku,", '"Name", sku ,').replace(",007,", ', "007",'),
        PLAIN + PLAIN.splitlines()[1],
        "Products\nExported,today\n\n" + PLAIN,
        PLAIN.replace("19.90", "1.99E+01"),
        SEMICOLONS,
        "sep=;\r\n" + SEMICOLONS,
        SEMICOLONS.replace(";", "\t").replace("\t c", "; c").replace("19,90", "19.9"),
        JSON_LINES,
        "\ufeff" + JSON_LINES.replace("\n", "\r\n"),
    ],
    ids=range(13),
)
def test_read_metadata_file_accepts_variant(tmp_path, text):
    assert repr(read_text(tmp_path, text)) == repr(EXPECTED)


@pytest.mark.parametrize("cell", ["007", "1E5", "+1", "1234567890123456", "1_000", "١٢", "1."])
def test_read_metadata_file_keeps_id_as_text(tmp_path, cell):
    assert read_text(tmp_path, f"name,id\n007,{cell}\nb,2") == {
        "007": {"id": cell},
        "b": {"id": "2"},
    }


@pytest.mark.parametrize(
    "delimiter, cell, expected",
    [
        (",", '"1,250.5"', 1250.5),
        (",", "1.250", 1.25),
        (";", "1.250,5", 1250.5),
        (";", "-1\u00a0250,5", -1250.5),
        (",", "#DIV/0!", None),
        (",", "n/a", None),
    ],
)
def test_read_metadata_file_parses_formatted_number(tmp_path, delimiter, cell, expected):
    rows = read_text(tmp_path, f"name{delimiter}x\na{delimiter}{cell}\nb{delimiter}2")
    assert (rows["a"].get("x"), rows["b"]) == (expected, {"x": 2})


def test_read_metadata_file_keeps_known_text_column(tmp_path):
    assert read_text(tmp_path, "name,a,b\nx,1,2", text_keys=["a"]) == {"x": {"a": "1", "b": 2}}


@pytest.mark.parametrize(
    "text, encoding, message",
    [
        (PLAIN, "cp1252", "not UTF-8"),
        (PLAIN, "utf-16", "not UTF-8"),
        ("", "utf-8", 'no "name" column'),
        ("file,sku\na,1", "utf-8", 'no "name" column'),
        ("name,sku,sku\na,1,2", "utf-8", "'sku' twice"),
        ("name,note\na,b, c", "utf-8", "line 2 has the cell 'c'"),
        ('name,note\na,"b\nc,d\n', "utf-8", "not valid CSV"),
        ("name,sku\n,1", "utf-8", "line 2 has no name"),
        ("name,sku\na,1\na,2", "utf-8", "line 3 repeats 'a'"),
        ('{"name": "a"}\n{"name": ', "utf-8", "line 2 is not a JSON object"),
        ("name;price\na;1.250", "utf-8", "could be 1.25 or 1250"),
        ('{"name": 7}', "utf-8", 'string "name"'),
    ],
    ids=range(12),
)
def test_read_metadata_file_names_fault(tmp_path, text, encoding, message):
    with pytest.raises(InputError, match=rf"metadata\.csv.*{message}"):
        read_text(tmp_path, text, encoding)
