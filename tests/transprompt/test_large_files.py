"""Files of more than one chunk, whose later rows differ from the first."""

import csv
import gzip
import io
import json

import numpy as np
import pandas as pd
import pytest

from tests.helpers import TINY
from transprompt import Classifier, InputError, Task
from transprompt.data.spool import CHUNK_ROWS
from transprompt.files import text
from transprompt.files.reading import read_sheet

ROWS = 2 * CHUNK_ROWS + 5
PLAIN = "".join(f"this is plain row {at},{at % 2}\n" for at in range(ROWS))


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_an_accent_and_a_quoted_line_break_may_come_last(tmp_path, encoding):
    last = 'Le café était très déçu, "hélas",\nà Noël'
    (tmp_path / "a.csv").write_text(f'text,label\n{PLAIN}"{last.replace('"', '""')}",1\n', encoding)
    task = Task.read(tmp_path / "a.csv")
    assert (len(task.train), task.classes, task.train["text"][-1].as_py()) == (ROWS + 1, (0, 1), last)


def test_late_faults_are_named_by_their_row(tmp_path, capsys):
    (tmp_path / "a.csv").write_text(f"text,label\n{PLAIN}no label here,\n,1\nthe last row,0\n")
    assert Task.read(tmp_path / "a.csv").train[-1:].to_pylist() == [{"text": "the last row", "label": 0}]
    notes = capsys.readouterr().err
    assert f"no label: row {ROWS + 2}." in notes and f"no text: row {ROWS + 3}." in notes
    (tmp_path / "a.csv").write_text(f"text,label\n{PLAIN}one, two,1\n")
    with pytest.raises(InputError, match=f"row {ROWS + 2} has 3 fields"):
        Task.read(tmp_path / "a.csv")


def test_a_column_with_no_name_is_kept_if_any_row_fills_it(tmp_path):
    (tmp_path / "a.csv").write_text(f"text,label,,\n{PLAIN}the last row,1,,late\n")
    table = read_sheet(str(tmp_path / "a.csv")).table
    assert table.num_columns == 3 and table.columns[2].to_pylist() == [""] * ROWS + ["late"]


def test_a_late_record_may_add_a_column_or_change_a_type(tmp_path):
    records = [{"text": "a", "id": 1, "score": 1}] * ROWS + [{"text": "b", "id": "x", "score": 0.5, "extra": [1]}]
    (tmp_path / "a.jsonl").write_text("\n".join(map(json.dumps, records)))
    found = read_sheet(str(tmp_path / "a.jsonl")).table.to_pylist()
    assert (found[0], found[-1]) == ({"text": "a", "id": "1", "score": 1, "extra": None}, records[-1])


def test_what_has_to_be_held_at_once_has_a_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(text, "MAX_WHOLE_BYTES", 1000)
    monkeypatch.setattr(text, "MAX_LINE_CHARACTERS", 500)
    (tmp_path / "a.json.gz").write_bytes(gzip.compress(json.dumps([{"text": "a"}] * 200, indent=1).encode()))
    (tmp_path / "a.csv.gz").write_bytes(gzip.compress(b"a,b\n" + b"c" * 1000))
    for name, cause in (("a.json.gz", "holds more than"), ("a.csv.gz", "line 2 has 500 characters or more")):
        with pytest.raises(InputError, match=cause):
            read_sheet(str(tmp_path / name))


def test_predictions_stay_with_their_rows_across_chunks(tmp_path, run):
    classifier = Classifier(TINY, epochs=0, precision="fp32").fit(["great", "awful"], ["positive", "negative"])
    classifier.save(tmp_path / "model")
    words = np.array(["good", "a bad one", "so so"])
    drawn = np.random.default_rng(0).integers(3, size=CHUNK_ROWS + 50)
    frame = pd.DataFrame({"text": pd.Categorical(words[drawn]), "prediction": range(len(drawn))})
    frame.to_parquet(tmp_path / "new.parquet", row_group_size=3000)
    printed = run("predict", tmp_path / "model", tmp_path / "new.parquet", "--probabilities")
    found = list(csv.DictReader(io.StringIO(printed.out)))
    assert [int(row["prediction"]) for row in found] == list(range(len(drawn)))
    expected = classifier.predict_proba(words)[drawn, 1]
    np.testing.assert_allclose([float(row["probability_positive"]) for row in found], expected, atol=1e-5)
    assert printed.err.count("'new_prediction'") == 1
