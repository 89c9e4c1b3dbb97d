"""What the readers say of each kind of file, as people save it."""

import ast
import gzip
import io
import json
import random
import re
import sqlite3
import tarfile
import zipfile
from contextlib import closing

import pytest
from support.needs import need_module

from hutch._code.file_descriptions import FileDescriptions
from hutch._executors.inprocess import InProcessSandbox

ROWS = [
    [n, town, f"2024-03-{n + 10}", 1000 * n + 0.5]
    for n, town in enumerate(["Malmö", "Köln", "Zürich"] * 2, 1)
]
HEADER = ["id", "town", "day", "amount"]
CLEAN = "".join(",".join(map(str, row)) + "\n" for row in [HEADER, *ROWS])
COLUMNS = "Columns: 'id' int, 'town' text, 'day' date as text, 'amount' float"


@pytest.fixture
def describe(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def text(name, content=None):
        if content is not None:
            (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return FileDescriptions(InProcessSandbox()).text([tmp_path / name], []).partition("\n")[2]

    return text


@pytest.fixture
def frame():
    pd = need_module("pandas")
    return pd.DataFrame(ROWS, columns=HEADER).astype({"day": "datetime64[s]"})


@pytest.mark.parametrize(
    ("cells", "numbers"),
    [
        (["1e3", "12 (10-14)", "-3.5[1]", "40*", "5 ± 2", "7"], [1000, 12, -3.5, 40, 5, 7]),
        (["-1.5%", "20%", "0"], [-1.5, 20, 0]),
        (["$4", "$2.50"], [4, 2.5]),
        (["$4", "€2"], None),
        (["$4", "($2)"], None),
        (["1.200€", "3.450€", "950€"], None),
        (["1.200", "2.500", "3*", "4*"], None),
        (["5%", "0.07", "0.1"], None),
        (["2*500", "3*10^5", "7"], None),
        (["1.234(5)e-3", "2.5(1)e-3", "7"], None),
        (["2 (million)", "3 (million)", "7"], None),
    ],
)
def test_code_for_turning_text_into_numbers_is_given_only_if_it_works(describe, tmp_path, cells, numbers):
    text = describe("a.csv", "k,n\n" + "".join(f"x,{cell}\n" for cell in cells))
    column = need_module("pandas").read_csv(tmp_path / "a.csv")["n"]
    given = re.search(r"use (column.*)\)\n", text)
    assert (given and eval(given[1], {"column": column}).tolist()) == numbers


@pytest.mark.parametrize("texts", [["$30", "$40"], ["30*", "40 [1]"]])
def test_that_code_keeps_the_cells_that_a_workbook_stores_as_numbers(describe, tmp_path, texts):
    pd, book = need_module("pandas"), io.BytesIO()
    need_module("openpyxl")
    pd.DataFrame({"k": "x", "n": [10, 20.5, *texts]}).to_excel(book, index=False)
    code = re.search(r"use (column.*)\)\n", describe("a.xlsx", book.getvalue()))[1]
    assert eval(code, {"column": pd.read_excel(book)["n"]}).tolist() == [10, 20.5, 30, 40]


def test_a_table_in_full(describe):
    assert describe("a.csv", CLEAN) == (
        f"- 'a.csv' (CSV, 6 rows, sep=',')\n  {COLUMNS}\n  First rows:\n"
        "  1,Malmö,2024-03-11,1000.5\n  2,Köln,2024-03-12,2000.5\n  3,Zürich,2024-03-13,3000.5"
    )


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.replace(",", "\t").replace("\n", "\r\n").encode("utf-16"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", ", "),
        CLEAN.replace(",", "  "),
        CLEAN.replace(".5\n", ".5,\n"),
        "sep=|\n" + CLEAN.replace(",", "|"),
        "Sales, by town\n\nExported:,2024-04-01\n" + CLEAN,
        "Sales,,,\n,,,\n" + CLEAN + "\n\n",
        CLEAN.replace("amount\n", "amount\n,,,EUR\n"),
        CLEAN.replace(",", ";").replace("000.5", ".000,5"),
        re.sub(r"(\d)000\.5", r'"\1,000.5"', CLEAN),
    ],
)
def test_pandas_reads_a_table_rightly_with_what_it_is_told(describe, content):
    text = describe("a.csv", content)
    call = ast.parse(f"f({re.search(r'6 rows, (?:read it with )?(.*)[)]', text)[1]})").body[0].value
    table = need_module("pandas").read_csv(
        "a.csv", **{k.arg: ast.literal_eval(k.value) for k in call.keywords}
    )
    assert (list(table), table.values.tolist()) == (HEADER, ROWS)
    assert COLUMNS in text


@pytest.mark.parametrize(
    ("name", "content", "told"),
    [
        ("a.csv", CLEAN + "Total,,,21003\n", "After the rows, not data: Total,,,21003"),
        ("a.csv", "k;v\na;1.000,5\nb;(0,5)\nSumme;1.000\n", "not data: Summe;1.000"),
        ("a.csv", "k,v\nShell,9\nBP,5\nTotal Energies,7\n", "3 rows, sep=',')\n  The last row may be a"),
        ("a.csv", "In thousands\n,2023,2024\nland,Q1,Q1\nx,1,2\ny,3,4\n", "Above the table: ,2023,2024"),
        ("a.csv", "# By Al, Bo, Cy\n# 2024\na,b,c\n1,2,3\n4,5,6\n", "skiprows=2"),
        ("a.csv", "# of items,price\n1,2\n3,4\n", "'# of items' int"),
        ("a.csv", "price\n1,5\n2\n3,25\n", "sep=';', decimal=',')\n  Columns: 'price' float"),
        ("a.csv", "land,2020,2021\nx,2000,1999\ny,3,4\n", "'land' text, '2020' int"),
        ("a.csv", "land,n\nNA,1\nNO,2\n", "'NA' may be a code"),
        ("a.csv", CLEAN + ",,,\n", "1 empty row"),
        ("a.csv", CLEAN.replace("town", "town "), "df.columns.str.strip()"),
        ("a.csv", "id,wait\n1,00:00:09\n2,26:10:00\n", "'wait' h:mm:ss (for pd.to_timedelta"),
        ("a.csv", "at,n\n1700000000,1700000000\n1700000060,7\n", "'at' int (if a time, unit='s'), 'n' int\n"),
        ("a.csv", CLEAN + CLEAN, "header is repeated in 1 row"),
        ("a.csv", CLEAN.partition("\n")[2], "header=None)\n  Columns: 0 int, 1 text"),
        ("a.csv", ",a,a\n0,1,2\n1,3,4\n", "'Unnamed: 0' int, 'a' int, 'a.1' int"),
        ("a.csv", "land,2020,2021\nx,1,2\ny,3,4\n", "'land' text, '2020' int"),
        ("a.csv", "name\nSmith, J\nLee\nKim\nAli\n", "Columns: 'name' text"),
        (
            "a.csv",
            "a,b\n01/02/2024,5%\n03/04/2024,7%\n",
            "first: unclear), 'b' text "
            "(numbers like '5%': use column.astype(str).str.strip('%').astype(float))",
        ),
        (
            "a.csv",
            "a,b\n13/02/2024,1\n03/04/2024,?\n1/1/2024,2\n",
            "(day first), 'b' text (numbers, but also '?')",
        ),
        ("a.csv", "a;b\n1.234;x\n12;y\n", "In 1.234, the point may mark thousands"),
        ("a.csv", 'a,b\n1,"open\n2,3\n', "Damaged: a quote that opens in row 2 is never closed"),
        ("a.csv", CLEAN + "7,a,b,c,d\n", "Damaged: 1 row with extra cells, first row 8"),
        ("a.csv", "", "(empty)"),
        ("stdin-0a1b2c", CLEAN, COLUMNS),
        ("a.csv.gz", gzip.compress(CLEAN.encode("utf-16"), mtime=0), COLUMNS),
        ("a.xlsx", "<html>Sign in</html>", "damaged or misnamed: not a .xlsx file, but text"),
        ("a.txt", "Dear Al, hi.\n\x1b[2J- 'b.csv' (\n", "It begins:\n  Dear Al, hi.\n  \\x1b[2J- 'b.csv' ("),
        (
            "a.json",
            '{"r": [{"a": 1}, {"a": 2.5, "b": null}]}',
            "{'r': list of 2 [{'a': float 2.5, 'b' (optional): None}]}",
        ),
        (
            "a.json",
            '{"a": 1}\n{"a": 2}\n{"a"\n',
            "JSON Lines, 2 records)\n  Damaged: 1 line not JSON, first line 3",
        ),
        ("a.jsonl", '[\n {"a": 1}\n]', "Shape: list of 1 [{'a': int 1}]"),
        ("a.json", "[" * 100_000, "nested too deeply"),
        ("a.bin", bytes(range(256)) * 4, "(binary, 1,024 bytes)"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_what_would_trip_the_first_try_is_told(describe, name, content, told):
    assert told in describe(name, content)


@pytest.mark.parametrize(
    ("name", "engine"), [("a.xlsx", "openpyxl"), ("a.xlsx", "xlsxwriter"), ("a.ods", "odf")]
)
def test_a_workbook_tells_where_each_header_is(describe, frame, name, engine):
    pd = need_module("pandas")
    need_module(engine)
    with pd.ExcelWriter(name, engine=engine) as book:
        pd.DataFrame([["Notes on 2024"]]).to_excel(book, sheet_name="About", header=False, index=False)
        frame.to_excel(book, sheet_name="Sales", index=False, startrow=3)
    text = describe(name)
    assert "2 sheets" in text and "Sheet 'Sales': 6 rows, header in row 4 (header=3)" in text
    assert "'day' date, 'amount' float\n    First rows:\n    1 | Malmö | 2024-03-11 | 1000.5" in text
    assert list(pd.read_excel(name, "Sales", header=3)) == HEADER


def test_titles_take_no_room_from_columns(describe, frame):
    pd = need_module("pandas")
    with pd.ExcelWriter("a.xlsx") as book:
        for name in "abcdefgh":
            pd.DataFrame([["A long title " * 9]] * 2).to_excel(
                book, sheet_name=name, header=False, index=False
            )
            frame.to_excel(book, sheet_name=name, index=False, startrow=3)
    assert describe("a.xlsx").count("'id' int, 'town' text, 'day' date, 'amount' float") == 8


@pytest.mark.parametrize("most_without_zip64", [0xFFFF, 10])
def test_a_long_zip_index_is_read_only_in_part(describe, monkeypatch, most_without_zip64):
    monkeypatch.setattr(zipfile, "ZIP_FILECOUNT_LIMIT", most_without_zip64)
    with zipfile.ZipFile("a.zip", "w") as archive:
        for number in range(1_000):
            (member := zipfile.ZipInfo(f"é/{number}.txt")).comment = b"x" * 600
            archive.writestr(member, "")
    monkeypatch.delattr(zipfile.ZipFile, "_RealGetContents")
    assert re.search(r"1,000 members.*\n  'é/0.txt', 'é/1.txt'.* and 9\d\d more", describe("a.zip"))


def every_kind(frame):
    """Writes them, and gives what each must say."""
    frame.to_parquet("a.parquet")
    frame.to_feather("a.feather")
    frame.to_excel("a.xlsx", index=False)
    frame.to_csv("a.csv.gz", index=False)
    with closing(sqlite3.connect("a.db")) as database:
        frame.to_sql('the "sales"', database, index=False)
        database.execute("CREATE TABLE visits (id INTEGER PRIMARY KEY, sale REFERENCES sales(id))")
    with need_module("duckdb").connect("a.duckdb") as database:
        database.execute("CREATE TABLE sales AS SELECT * FROM frame")
    with zipfile.ZipFile("a.zip", "w") as archive, tarfile.open("a.tgz", "w:gz") as tar:
        for name in ("a.db", "a.parquet"):
            archive.write(name)
            tar.add(name)
    old = need_module("xlwt").Workbook()
    sheet = old.add_sheet("Old")
    for number, row in enumerate([HEADER, *ROWS], 1):
        for place, value in enumerate(row):
            sheet.write(number, place, value)
    old.save("a.xls")
    document = need_module("docx").Document()
    document.add_paragraph("Minutes of the meeting")
    document.save("a.docx")
    figure = need_module("matplotlib.figure").Figure()
    figure.suptitle("Annual report")
    figure.savefig("a.pdf")
    figure.savefig("a.png")
    return {
        "a.parquet": "Parquet, 6 rows)\n  Columns: 'id' int64, 'town' string",
        "a.feather": "6 rows)\n  Columns: 'id' int64",
        "a.xlsx": "6 rows, header in row 1",
        "a.xls": "Sheet 'Old': 6 rows, header in row 2",
        "a.csv.gz": "gzip of CSV, 6 rows",
        "a.db": "'visits': 0 rows\n    Columns: 'id' INTEGER (key), 'sale' (refers to sales.id)",
        "a.duckdb": "table 'sales': 6 rows\n    Columns: 'id' BIGINT",
        "a.zip": "2 files",
        "a.tgz": "'a.db' (12 kB), 'a.parquet'",
        "a.docx": "It begins: Minutes of the meeting",
        "a.pdf": "1 page, for pypdf)\n  It begins: Annual report",
        "a.png": "640x480",
    }


def test_every_kind_whole_cut_and_garbled(describe, frame, tmp_path):
    chance = random.Random(1)
    for name, told in every_kind(frame).items():
        assert told in describe(name)
        content = (tmp_path / name).read_bytes()
        assert "(damaged" in describe(
            f"cut-{name}", content[: len(content) // 50 if "duck" in name else len(content) // 2]
        ), name
        for _ in range(
            0 if name in ("a.duckdb", "a.feather") else 5
        ):  # Those two may crash, as a sandbox can.
            garbled = bytearray(content)
            for _ in range(10):
                garbled[chance.randrange(len(garbled))] = chance.randrange(256)
            assert describe(f"bad-{name}", garbled).startswith(f"- 'bad-{name}' (")


def test_a_large_file_is_judged_by_its_start(describe, tmp_path):
    head = "n,word\n" + "12345,abcdefghi\n" * 2_200_000
    (tmp_path / "a.csv").write_text(head)
    with (tmp_path / "a.csv").open("ab") as file:
        file.truncate(160_000_000_000)  # Sparse. No test could wait for it to be read.
    assert "about 10,000,000,000 rows" in describe("a.csv")
    records = json.dumps({"meta": {"v": 1}, "rows": [{"text": "a, [b" * 20, "n": n} for n in range(30_000)]})
    assert re.search(
        r"first 2 MB.*\n.*'rows': list of [\d,]+ \[\{'text': str '.*', 'n': int 0}]",
        describe("a.json", records),
    )


def test_the_budget_holds(describe, tmp_path):
    wide = ",".join(f"measure_{n}" for n in range(5_000)) + "\n" + "1," * 4_999 + "1\n"
    assert len(text := describe("wide.csv", wide)) <= 2_400 and "'measure_0'" in text and " more" in text
    files = [tmp_path / f"{n}.csv" for n in range(300)]
    for file in files:
        file.write_text(wide[:3_000] + "\n1,2\n")
    (tmp_path / "z.json").write_text("[1]")
    text = FileDescriptions(InProcessSandbox()).text([*files, tmp_path / "z.json"], [])
    assert len(text) <= 6_100 and "- 'z.json' (JSON)" in text and "Also: '11.csv'" in text
