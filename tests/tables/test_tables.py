"""Reading and writing tables as people save them."""

import gzip

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from vecformer_cli.core import VecformerError
from vecformer_cli.tables import read_table, write_table
from vecformer_cli.tables.cells import CellError, as_booleans, as_numbers
from vecformer_cli.tables.dates import as_days


def cells(table):
    return {name: table.text(place).to_pylist() for place, name in enumerate(table.names)}


def column(*texts):
    return pa.chunked_array([texts], pa.large_string())


@pytest.mark.parametrize(
    "text",
    [
        "id,name,x\n007,NA,1\nC#,b,\n",
        "\ufeffid;name;x\r\n007;NA;1\r\n\r\nC#;b;\r\n;;\r\n",
        "Customers, March\n\nid\tname\tx\n 007 \tNA\t1\n  \nC#\tb\t",
        "Export,,,\n,,,\n,id,name,x\n,007,NA,1\n,C#,b,\n",
        'sep=|\n"id"|"name"|"x"\n"007"|"NA"|1\n"C#"|"b"|\n',
        "id,name,x\n007,NA,1,\nC#,b,,\n",
        "id,name,x\r007,NA,1\rC#,b,\r",
        '# made by a script\nid  name x\n007 NA   1\nC#  b    ""\n',
    ],
)
@pytest.mark.parametrize("name", ["table.csv", "table.txt.gz"])
def test_every_spelling_gives_the_same_cells(tmp_path, text, name):
    (tmp_path / name).write_bytes(gzip.compress(text.encode()) if name.endswith("gz") else text.encode())
    assert cells(read_table(tmp_path / name)) == {"id": ["007", "C#"], "name": ["NA", "b"], "x": ["1", None]}


def test_workbooks_and_parquet(tmp_path):
    frame = pd.DataFrame({"id": ["007", "NA"], "x": [1.5, None], "day": pd.to_datetime(["2024-03-04", None])})
    frame.to_excel(tmp_path / "t.xlsx", index=False, startrow=2, startcol=1)
    frame.to_parquet(tmp_path / "t.parquet")
    for table in map(read_table, (tmp_path / "t.xlsx", tmp_path / "t.parquet", frame)):
        assert cells(table)["id"] == ["007", "NA"]
        np.testing.assert_equal(
            [table.numbers(1), table.parsed(2, as_days)], [[1.5, np.nan], [19786, np.nan]]
        )


@pytest.mark.parametrize(
    ("content", "says"),
    [
        (b"", "empty"),
        (b"\n \n", "empty"),
        (b"Title\nid,x\n1,2\n\n3,4,5\n6,7\n8,9\n", "row 5 does not have 2 cells"),
        (b"id x\n1 2\n3 4\n5 6\n\n7\n", "row 6 does not have 2 cells"),
        ("id,x\nö,1\n".encode("cp1252"), "UTF-8"),
    ],
)
def test_faults_name_the_file_and_the_row(tmp_path, content, says):
    (tmp_path / "bad.csv").write_bytes(content)
    with pytest.raises(VecformerError, match=f"bad.csv.*{says}"):
        read_table(tmp_path / "bad.csv")


def test_rows_are_numbered_as_in_an_editor(tmp_path):
    (tmp_path / "t.csv").write_text("Title\n\nid,x\n1,2\n\n \n,\n3,oops\n")
    with pytest.raises(VecformerError, match="row 8: 'oops' in 'x' is not a number"):
        read_table(tmp_path / "t.csv").numbers(1)


@pytest.mark.parametrize(
    "texts",
    [
        ("1234.5", "-0.25", None),
        ("1.234,5", "-0,25", "n/a"),
        ("1,234.50", "−.25", "NULL"),
        ("1 234,5 €", "(0,25)", "-"),
        ("$1'234.5", "-25%", "NaN"),
        ("1234,5", "0,25-", None),
        ("1,2345E+03", "-2,5e-1", None),
    ],
)
def test_numbers(texts):
    np.testing.assert_equal(as_numbers(column(*texts)), [1234.5, -0.25, np.nan])


@pytest.mark.parametrize(
    "texts",
    [
        ("2024-03-04", "2024-03-25", None),
        ("2024/3/4", "2024/03/25", "NaT"),
        ("04/03/2024", "25/03/2024", None),
        ("3/4/24", "3/25/24 0:00", None),
        ("4.3.2024", "25.03.2024", None),
        ("4 March 2024", "Mar 25, 2024", None),
        ("04-Mar-24", "2024-03-25T02:00:00+02:00", None),
    ],
)
def test_dates(texts):
    np.testing.assert_equal(as_days(column(*texts)), [19786, 19807, np.nan])


@pytest.mark.parametrize(
    ("parse", "texts", "says"),
    [
        (as_numbers, ("12", "1,234"), "decimals or thousands"),
        (as_numbers, ("1.5", "1,5"), "not a number"),
        (as_days, ("01/01/2024", "03/04/2024"), "day or the month first"),
        (as_days, ("03/25/2024", "25/03/2024"), "like the others"),
        (as_days, ("2024-02-28", "2024-02-30"), "like the others"),
        (as_booleans, ("Yes", "maybe"), "neither true nor false"),
    ],
)
def test_what_is_in_doubt_is_not_guessed(parse, texts, says):
    with pytest.raises(CellError, match=says) as caught:
        parse(column(*texts))
    assert caught.value.row == 1


def test_points_beside_semicolons(tmp_path):
    (tmp_path / "t.csv").write_text("visits;share;price\n812;1.250;1.250,5\n5.192;0.500;3\n")
    table = read_table(tmp_path / "t.csv")
    assert [table.numbers(place).tolist() for place in (1, 2)] == [[1.25, 0.5], [1250.5, 3]]
    with pytest.raises(VecformerError, match=r"row 3: '5\.192' in 'visits' may have decimals or thousands"):
        table.numbers(0)


TEXTS = st.text(st.sampled_from('ab0,;\t"=+-@#|. é'), min_size=1).map(str.strip).filter(bool)


@given(
    st.lists(st.tuples(TEXTS, st.floats(allow_nan=False)), min_size=1),
    st.sampled_from([".csv", ".tsv.gz", ".parquet"]),
)
def test_what_is_written_reads_back(tmp_path_factory, rows, ending):
    frame, path = pd.DataFrame(rows, columns=["id", "value"]), tmp_path_factory.mktemp("t") / f"t{ending}"
    write_table(frame, path)
    table = read_table(path)
    assert list(zip(cells(table)["id"], table.numbers(1), strict=True)) == rows


def test_text_is_never_written_as_a_formula(tmp_path):
    write_table(pd.DataFrame({"=name": ["=1+1", "@a", "-5", "+x"]}), tmp_path / "t.csv")
    assert (tmp_path / "t.csv").read_text().split() == ["'=name", "'=1+1", "'@a", "-5", "'+x"]


ROWS = [f"{number},{number + 1}" for number in range(60)]


@pytest.mark.parametrize(
    ("lines", "says"),
    [
        (["a,b,note", *(row + (',"hi' if row == "7,8" else ",x") for row in ROWS)], 'row 9 a " opens a cell'),
        (
            ["a,b,note", *(row + (',"' if row[0] == "7" or row == "9,10" else ",x") for row in ROWS)],
            'row 9 a "',
        ),
        (["a,b,note", "0,1,x", "0,2,x", *ROWS], "row 4 does not have 3 cells"),
        (["a,b,note", *ROWS], "row 2 does not have 3 cells"),
    ],
)
def test_no_row_is_lost_to_a_quote_or_taken_for_a_title(tmp_path, lines, says):
    (tmp_path / "t.csv").write_text("\n".join(lines) + "\n")
    with pytest.raises(VecformerError, match=says):
        read_table(tmp_path / "t.csv")


@pytest.mark.parametrize(
    ("lines", "names", "rows"),
    [
        (["a,b,,", "0,1,,", *(f"{row},x,y" for row in ROWS)], ["a", "b", "", ""], 61),
        (["# calls, January", "a,b", *ROWS], ["a", "b"], 60),
        (["# a,b", *ROWS], ["a", "b"], 60),
        (["name", *(f"Ann Lee{number}" for number in range(9))], ["name"], 9),
        (["a,b", '1,"Main St, 4\nBern, CH"', *ROWS], ["a", "b"], 61),
    ],
)
def test_where_a_table_starts(tmp_path, lines, names, rows):
    (tmp_path / "t.csv").write_text("\n".join(lines))
    assert (read_table(tmp_path / "t.csv").names, len(read_table(tmp_path / "t.csv"))) == (names, rows)


def test_two_digit_years():
    np.testing.assert_equal(
        as_days(column("25/03/55", "25/03/24")), as_days(column("1955-03-25", "2024-03-25"))
    )
    with pytest.raises(CellError, match="year first or last"):
        as_days(column("24-03-15"))
