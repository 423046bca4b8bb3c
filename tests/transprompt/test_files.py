"""Files as people really save them."""

import csv
import gzip
import io
import json
import tempfile
import unicodedata
from pathlib import Path

import datasets
import openpyxl
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from transprompt import InputError, Task
from transprompt.files.reading import read_sheet
from transprompt.files.writing import write_tables

ROWS = [
    ("My card, which is new, won’t work", "card"),  # noqa: RUF001
    ('They said "no refund"; I want one', "refund"),
    ("The café charged me €5 twice", "refund"),
    ("Where is my card now", "card"),
]
FRAME = pd.DataFrame(ROWS, columns=["text", "label"])


def delimited(rows=ROWS, header=("text", "label"), separator=",", end="\n"):
    text = io.StringIO()
    csv.writer(text, delimiter=separator, lineterminator=end).writerows([header, *rows] if header else rows)
    return text.getvalue()


def rows_of(task):
    return [(*texts, task.classes[label]) for *texts, label in map(dict.values, task.train.to_pylist())]


@pytest.fixture
def read(tmp_path):
    def read(content, name="tickets.csv", **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return rows_of(Task.read(tmp_path / name, **options))

    return read


SAVED = {
    "semicolons": delimited(separator=";"),
    "tabs": delimited(separator="\t"),
    "bars": delimited(separator="|"),
    "excel's hint": "sep=;\r\n" + delimited(separator=";"),
    "byte-order mark": delimited().encode("utf-8-sig"),
    "crlf": delimited(end="\r\n"),
    "cr": delimited(end="\r"),
    "utf-16": delimited(separator="\t", end="\r\n").encode("utf-16"),
    "windows-1252": delimited(separator=";").encode("cp1252"),
    "no-break spaces": delimited().replace(" ", "\N{NO-BREAK SPACE}"),
    "decomposed accents": delimited().replace("é", "e\u0301"),
    "letter case": delimited(header=(" TEXT ", "Label")),
    "empty rows": "\n,\n" + delimited().replace("\n", "\n\n,\n  \n"),
    "empty columns": delimited([("", *row, "") for row in ROWS], ("", "text", "label", "")),
    "title": "Tickets of March\n\n" + delimited(),
    "padded title": "Tickets of March;\n;\n" + delimited(separator=";"),
    "title with a comma": "Tickets, March\nExported on Monday, at noon, by the help desk\n" + delimited(),
    "title that is a usual name": "Feedback\n" + delimited(separator=";"),
    "title over own names": "Tickets\n" + delimited(header=("Anfrage", "Abteilung")),
    "own names": delimited(header=("What did you write to us about today?", "Team")),
    "no header": delimited(header=None),
    "no header, label first": delimited([row[::-1] for row in ROWS], None),
    "header twice": delimited(ROWS[:2]) + delimited(ROWS[2:]),
    "index": FRAME.to_csv(),
    "space after the comma": "text, label\n"
    + "".join('"{}", {}\n'.format(text.replace('"', '""'), label) for text, label in ROWS),
}


@pytest.mark.parametrize("how", SAVED)
def test_a_file_saved_another_way_gives_the_clean_result(read, how):
    assert read(SAVED[how]) == ROWS


WRITERS = {
    "a.TSV": lambda file: FRAME.to_csv(file, sep="\t", index=False),
    "a.txt": lambda file: FRAME.to_csv(file, sep="\t", index=False, encoding="utf-16"),
    "a.csv.gz": lambda file: FRAME.to_csv(file, index=False),
    "records.json": lambda file: FRAME.to_json(file, orient="records", indent=2),
    "columns.json": lambda file: FRAME.to_json(file),
    "lists.json": lambda file: file.write_text(json.dumps(FRAME.to_dict("list"))),
    "wrapped.json": lambda file: FRAME.to_json(file, orient="table"),
    "a.jsonl": lambda file: FRAME.to_json(file, orient="records", lines=True),
    "a.jsonl.gz": lambda file: FRAME.to_json(file, orient="records", lines=True),
    "a.parquet": lambda file: FRAME.astype({"label": "category"}).to_parquet(file),
    "a.arrow": lambda file: FRAME.to_feather(file),
    "a.xlsx": lambda file: FRAME.to_excel(file, startrow=2, startcol=1, index=False),
    "saved": lambda file: datasets.Dataset.from_pandas(FRAME).class_encode_column("label").save_to_disk(file),
}


@pytest.mark.parametrize("name", WRITERS)
def test_every_format_gives_the_same_rows(tmp_path, name):
    WRITERS[name](tmp_path / name)
    assert rows_of(Task.read(tmp_path / name)) == ROWS


cells = st.text(st.characters(exclude_categories=["Cs", "Cc"], include_characters='\n\t",;'), min_size=1, max_size=30)


def is_plain(text):
    return text == text.strip() and "\N{NO-BREAK SPACE}" not in text and unicodedata.is_normalized("NFC", text)


@given(st.lists(cells.filter(is_plain), min_size=2, max_size=8), st.sampled_from(",;\t"))
def test_any_texts_survive_a_well_formed_file(texts, separator):
    rows = [(text, "ab"[at % 2]) for at, text in enumerate(texts)]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "a.csv").write_bytes(delimited(rows, separator=separator).encode())
        assert rows_of(Task.read(Path(folder, "a.csv"))) == rows


@pytest.mark.parametrize(
    "texts",
    [
        ['"It opens a quote', "plain", "more"],
        ['"One opens', "plain", 'one closes"'],
        ['a 5" nail', '"Yes" he said', "x"],
    ],
)
def test_a_tsv_with_unbalanced_quotes_keeps_every_row(read, texts):
    rows = list(zip(texts, "aba", strict=True))
    assert read("text\tlabel\n" + "".join(f"{text}\t{label}\n" for text, label in rows), "a.tsv") == rows


def test_texts_that_look_like_nothing_or_numbers_stay_text(read):
    rows = list(zip(["NA", "n/a", "null", "007", "1e3", "True"], "ababab", strict=True))
    assert read(delimited(rows)) == rows


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        (["0", "1"], [0, 1]),
        (["True", "False"], [True, False]),
        (["01", "1"], ["01", "1"]),
        (["NA", "EU"], ["NA", "EU"]),
    ],
)
def test_labels_keep_their_spelling(read, written, expected):
    found = [label for _, label in read(delimited(zip(["one text", "another"], written, strict=True)))]
    assert [(label, type(label)) for label in found] == [(label, type(label)) for label in expected]


def test_labels_that_look_the_same_are_one_class(read, capsys):
    spellings = ["Café", "Café", "café ", "Cafe\u0301", "CAFÉ.", "\uff23afé", "bar"]
    assert [label for _, label in read(delimited(zip("tuvwxyz", spellings, strict=True)))] == ["Café"] * 6 + ["bar"]
    assert "are one class, 'Café'" in capsys.readouterr().err


def test_blank_labels_and_texts_are_named(read, capsys):
    assert read(delimited([ROWS[0], ("No label here", " "), ("", "card"), *ROWS[1:]])) == ROWS
    notes = capsys.readouterr().err
    assert "tickets.csv: left out 1 row(s) with no label: row 3." in notes
    assert "tickets.csv: left out 1 row(s) with no text: row 4." in notes


EXPORT = [(at, f"About my {label} today", text, "low", label) for at, (text, label) in enumerate(ROWS)]


def test_columns_are_found_by_name_and_content(read, capsys):
    rows = [(at, f"ann{at}@example.com", text, label) for at, (text, label) in enumerate(ROWS)]
    assert read(delimited(rows, ("Ticket", "From", "Customer wrote", "Routed to"))) == ROWS
    assert "text = 'Customer wrote', label = 'Routed to'" in capsys.readouterr().err


def test_a_subject_and_a_body_make_one_text_when_asked(read):
    content = delimited(EXPORT, ("id", "Subject", "Body", "Priority", "Category"))
    with pytest.raises(InputError, match=r"text could be in 'Subject', 'Body'.*--text-column"):
        read(content)
    assert read(content, text_column=["subject", "body"])[3] == ("About my card today. Where is my card now", "card")
    assert read(content, text_column="Subject", pair_column="Body")[3] == (*EXPORT[3][1:3], "card")


@pytest.mark.parametrize("names", [("Premise", "Hypothesis"), ("sentence1", "sentence2"), ("text", "text_pair")])
def test_pairs_are_found_by_their_names(read, names):
    rows = [("first", text, label) for text, label in ROWS]
    assert read(delimited(rows, (*names, "label"))) == rows


@pytest.mark.parametrize(
    ("content", "name", "cause"),
    [
        ("", "a.csv", "is empty"),
        ("text,label\n", "a.csv", "no labelled rows"),
        ("text,label\nGood, very good,a\nBad,b\nPoor,b\n", "a.csv", "row 2 has 3 fields, but row 1 has 2"),
        ('text,label\n"Open,a\n"Good, very good",a\nBad,b\n', "a.csv", "double quote at or after row 2"),
        ("text,label,label\nGood,a,a\nBad,b,b\n", "a.csv", "two columns named 'label'"),
        (
            delimited([(*row, row[1]) for row in ROWS], ("text", "Team", "Area")),
            "a.csv",
            "'Team', 'Area'.*--label-column",
        ),
        ("Tickets, March\n" + delimited(header=("Anfrage", "Abteilung")), "a.csv", "cannot tell whether the header"),
        ('{"text": "a", "label": ["x"]}\n{"text": "b", "label": ["y"]}', "a.jsonl", "not one value a row"),
        ('{"text": "a", "label": "x"}\n{"text": ', "a.jsonl", "line 2"),
        ("[" * 100_000, "a.json", "Cannot read"),
        ("not a workbook", "a.xlsx", "Cannot read"),
        ("not parquet", "a.parquet", "Cannot read"),
        (gzip.compress(delimited().encode())[:-12], "a.csv.gz", "Cannot read"),
        ("text,label", "a.pdf", "Cannot tell the format"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_an_ambiguous_or_broken_file_is_refused_with_the_cause(read, content, name, cause):
    with pytest.raises(InputError, match=cause):
        read(content, name)


@pytest.mark.parametrize(
    ("content", "name"),
    [
        ('text\n"Good, very good"\nBad; very bad\nSo; so\n', "a.csv"),
        ('Export of Monday\n\nText\n"Good, very good"\nBad; very bad\nSo; so\n', "a.csv"),
        ('"Good, very good"\nBad; very bad\nSo; so\n', "a.csv"),
        ("Good, very good\nBad; very bad\nSo; so\n", "a.txt"),
        ('["Good, very good", "Bad; very bad", "So; so"]', "a.json"),
    ],
)
def test_a_file_of_texts_alone_keeps_every_row(tmp_path, content, name):
    (tmp_path / name).write_text(content)
    [column] = read_sheet(str(tmp_path / name)).table.columns
    assert column.to_pylist() == ["Good, very good", "Bad; very bad", "So; so"]


@pytest.mark.parametrize("suffix", [".csv", ".tsv", ".csv.gz", ".json", ".jsonl", ".parquet", ".arrow", ".xlsx"])
def test_what_is_written_reads_back(tmp_path, suffix):
    columns = {"text": ["=1+1", "two\nlines", "<script>é</script>", "old\rline"], "id": ["007", "8", "9", "10"]}
    write_tables(iter([pa.table(columns)[:1], pa.table(columns)[1:]]), str(tmp_path / f"out{suffix}"))
    assert read_sheet(str(tmp_path / f"out{suffix}")).table.to_pydict() == columns


def test_a_text_in_a_workbook_is_never_a_formula(tmp_path):
    table = pa.table({"=text": ['=HYPERLINK("x")', "#N/A"], "count": [1, 2]})
    write_tables(iter([table]), str(tmp_path / "out.xlsx"))
    rows = openpyxl.load_workbook(tmp_path / "out.xlsx").active.rows
    assert [[cell.data_type for cell in row] for row in rows] == [["s", "s"], ["s", "n"], ["s", "n"]]
