"""The tiny protocol, on small made-up files in the layout of the paper's data."""

import csv
import io
import json

import pytest
from scipy.stats import t as t_distribution

from tests.helpers import EXAMPLES, TINY, texts_and_labels
from transprompt.config import Thrift
from transprompt.report.formats import as_markdown
from transprompt.reproduction.ledger import Cell, read_ledger
from transprompt.reproduction.protocols import PROTOCOLS
from transprompt.reproduction.running import Bench
from transprompt.reproduction.tables import ledger_sections
from transprompt.systems import SYSTEMS


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    root = tmp_path_factory.mktemp("data")
    for task, example in {"SST-2": "films", "mr": "restaurants", "cr": "gadgets"}.items():
        test = "dev" if task == "SST-2" else "test"
        files = {f"k-shot/{task}/16-13/train": "train", f"k-shot/{task}/16-13/dev": "dev"}
        for stem, split in (files | {f"original/{task}/train": "train", f"original/{task}/{test}": "test"}).items():
            rows = [
                (int(label == "positive"), text) for text, label in zip(*texts_and_labels(example, split), strict=True)
            ]
            if stem == "original/mr/train":
                rows.append((1, texts_and_labels("films", "test")[0][0].upper()))
            (root / stem).parent.mkdir(parents=True, exist_ok=True)
            if task == "SST-2":
                (root / f"{stem}.tsv").write_text("sentence\tlabel\n" + "".join(f"{b}\t{a}\n" for a, b in rows))
            else:
                with (root / f"{stem}.csv").open("w", newline="") as file:
                    csv.writer(file).writerows(rows)
    return root


def test_the_tiny_protocol_fills_every_table_and_repeats_nothing(run, data, tmp_path):
    command = ["reproduce", "--protocol", "tiny", "--tasks", "cr", "--data-dir", data, "--out", tmp_path]
    assert "Running 2 at a time on Ray" in run(*command, "--parts", "ablations").err
    printed = run(*command, "--workers", 1)
    cells = read_ledger(str(tmp_path / "ledger.jsonl"))
    for setting in ("k16", "full"):
        assert len([cell for cell in cells if cell.setting == setting]) == 3 * len(SYSTEMS)
    assert all(f"Table {number}" in printed.out for number in range(2, 6))
    page = (tmp_path / "report.html").read_text()
    assert all(title in page for title in ("Figure 3a", "Figure 3b", "Figure 3c", "Table 6", "Paired t-tests"))
    assert not list(tmp_path.glob("**/*.safetensors"))

    assert "0 experiment(s)" in run(*command).err
    assert read_ledger(str(tmp_path / "ledger.jsonl")) == cells
    assert "3 experiment(s)" in run(*command, "--parts", "ablations", "--rerun", "--workers", 1).err
    again = read_ledger(str(tmp_path / "ledger.jsonl"))
    assert [(cell.key, cell.accuracy) for cell in again] == [(cell.key, cell.accuracy) for cell in cells]


def test_full_data_runs_drop_another_tasks_test_rows(data, tmp_path):
    experiment = next(PROTOCOLS["tiny"].experiments("full"))
    films, restaurants, _ = Bench(str(tmp_path), str(data), "", Thrift()).read(experiment)
    assert not {text.upper() for text in films.test["text"].to_pylist()} & set(restaurants.train["text"].to_pylist())
    assert len(restaurants.train) + len(restaurants.dev) in (16, 17)


def test_tuning_rows_are_in_no_split_of_the_run(paper_data, tmp_path):
    experiment = next(PROTOCOLS["two-core"].experiments("baselines"))
    plain, tuned = (Bench(str(tmp_path), None, "", Thrift(), tuning).read(experiment)[0] for tuning in (False, True))
    used = {text for table in (plain.train, plain.dev, plain.test) for text in table["text"].to_pylist()}
    assert len(tuned.test) == 1000 and not used & set(tuned.test["text"].to_pylist())


def test_every_system_has_the_same_budget():
    for protocol in PROTOCOLS.values():
        passes = {
            own.settings.epochs * (2 if SYSTEMS[own.settings.system].stages == "both" else 1)
            for own in protocol.experiments("baselines")
        }
        assert passes == {2 * protocol.epochs}


def test_tables_average_the_splits_and_pair_the_t_test():
    def cell(system, task, split, accuracy):
        rest = {"f1": 0.5, "test_rows": 1, "seconds": 1, "commit": "", "protocol": "tiny", "config": {}}
        return Cell(system=system, setting="k16", model="m", task=task, split=split, accuracy=accuracy, **rest)

    cells = [cell("transprompt", "cr", 13, 0.9), cell("transprompt", "cr", 21, 0.8), cell("transprompt", "mr", 13, 0.7)]
    cells += [cell("p-tuning", "mr", 13, 0.69), cell("p-tuning", "cr", 21, 0.78), cell("p-tuning", "cr", 13, 0.87)]
    text = as_markdown("", ledger_sections(cells, confusions=False))
    assert "| TransPrompt |  | 70.0 (88.8) | 85.0 (92.0) |  |  |  |  |  | 1 to 2 |" in text
    # The leads are 1, 2 and 3 points: their mean is 2, with a standard error of 1 / √3.
    assert f"| P-tuning | +2.0 | {2 * t_distribution.sf(2 * 3**0.5, 2):.2g} | 3 |" in text


def test_a_damaged_ledger_is_named_and_kept(refusal, tmp_path):
    (tmp_path / "ledger.jsonl").write_text(damaged := json.dumps({"system": "transprompt"}))
    assert "Line 1 of" in refusal("reproduce", "--out", tmp_path)
    assert (tmp_path / "ledger.jsonl").read_text() == damaged
    assert "no task 'cola'" in refusal("reproduce", "--tasks", "CoLA", "--out", tmp_path)


def test_scores_list_every_row_and_a_wrong_label_first(run, tmp_path):
    rows = list(zip(*texts_and_labels("hotels"), strict=True))
    with (tmp_path / "few.csv").open("w", newline="") as file:
        csv.writer(file).writerows([("text", "label"), *rows, ("An awful, dirty room.", "positive")])
    found = list(csv.DictReader(io.StringIO(run("scores", tmp_path / "few.csv").out)))
    assert (found[0]["text"], found[0]["label"], len(found)) == ("An awful, dirty room.", "positive", len(rows) + 1)
    assert [row["score"] for row in found] == sorted((row["score"] for row in found), key=float)
    run("scores", tmp_path / "few.csv", EXAMPLES / "films", "--model", TINY, "--out", tmp_path / "scores.json")
    assert len(json.loads((tmp_path / "scores.json").read_text())) == len(rows) + 1 + 16
