import csv
import io
import json
import subprocess
import sys

import pandas as pd
import pytest
import yaml

from jobs.fit import Fit
from jobs.main import COMMANDS, main
from tests.helpers import EXAMPLES, ROOT, TINY, texts_and_labels
from transprompt import Classifier

FILMS, GADGETS, HOTELS = (EXAMPLES / name for name in ("films", "gadgets", "hotels"))
QUICK = ("--model", TINY, "--epochs", "1")


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    out = tmp_path_factory.mktemp("fit")
    main(list(map(str, ["fit", FILMS, GADGETS, "--unseen", HOTELS, *QUICK, "--out", out])))
    return out


def contents(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def test_fit_writes_the_meta_learner_the_classifiers_and_the_metrics(fitted):
    names = {file.name for file in fitted.iterdir()}
    assert names == {"meta", "films", "gadgets", "hotels", "metrics.json", "fit-config.yaml"}
    seen = json.loads((fitted / "meta/manifest.json").read_text())["prompts"]
    assert [prompt["task"] for prompt in seen] == ["films", "gadgets"]


def test_eval_predict_python_and_the_metrics_agree(fitted, run):
    texts, labels = texts_and_labels("hotels", "test")
    classifier = Classifier.load(fitted / "hotels")
    rows = list(csv.DictReader(io.StringIO(run("predict", fitted / "hotels", HOTELS / "test.csv").out)))
    assert [list(row.values())[:3] for row in rows] == list(
        map(list, zip(texts, labels, classifier.predict(texts), strict=True))
    )
    assert [float(row["confidence"]) for row in rows] == pytest.approx(classifier.predict_proba(texts).max(1), abs=1e-6)
    figures = json.loads(run("eval", fitted / "hotels", HOTELS / "test.csv", "--json").out)
    assert (figures["accuracy"], figures["rows"]) == (classifier.score(texts, labels), 16)
    assert figures == json.loads((fitted / "metrics.json").read_text())["hotels"]["test"]
    assert f"accuracy {figures['accuracy']:.1%}" in run("eval", fitted / "hotels", HOTELS / "test.csv").out


def test_mma_then_tms_equals_fit(fitted, run, tmp_path):
    run("mma", FILMS, GADGETS, *QUICK, "--out", tmp_path)
    run("tms", tmp_path / "meta", HOTELS, "--epochs", "1", "--out", tmp_path)
    predictions = [run("predict", folder / "hotels", HOTELS / "test.csv").out for folder in (fitted, tmp_path)]
    assert predictions[0] == predictions[1]


def test_fit_with_one_task_has_one_stage_and_claims_no_accuracy(run, tmp_path):
    printed = run("fit", FILMS / "train.csv", *QUICK, "--out", tmp_path).out
    assert "trained on all 16 rows" in printed and "%" not in printed
    assert not (tmp_path / "meta").exists()
    assert run("predict", tmp_path, "--text", "Fine.").out.startswith("text,prediction,confidence\nFine.,")


def test_the_saved_config_runs_again_and_trains_nothing(fitted, run):
    before = contents(fitted)
    assert run("fit", "--config", fitted / "fit-config.yaml").err.count("is already trained") == 4
    assert contents(fitted) == before


def test_other_settings_replace_a_result_only_when_told_to(run, refusal, tmp_path):
    run("fit", FILMS, *QUICK, "--out", tmp_path)
    before = contents(tmp_path)
    assert "differs in seed (0, now 1)" in refusal("fit", FILMS, *QUICK, "--seed", "1", "--out", tmp_path)
    assert "differs in the data of films" in refusal("fit", FILMS, *QUICK, "--shots", "4", "--out", tmp_path)
    assert contents(tmp_path) == before
    run("fit", FILMS, *QUICK, "--seed", "1", "--out", tmp_path, "--overwrite")
    assert Classifier.load(tmp_path / "films").seed == 1


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["missing.csv"], "No such file or folder: missing.csv"),
        (["no_label.csv"], "found no label column among 'text'"),
        ([FILMS, "--label-column", "stars"], "has no column 'stars'"),
        (["one_class.csv"], "only the label 'good'"),
        ([FILMS, "--model", "./no-such-model"], "Cannot load the model './no-such-model'"),
        ([FILMS, "--model", "nobody-at-all/no-such-model"], "Cannot load the model 'nobody-at-all/no-such-model'"),
        ([FILMS, "--epochs", "-1"], "epochs: Input should be greater than or equal to 0"),
        ([FILMS, "--device", "tpu9"], "Unknown device 'tpu9'"),
        ([FILMS, "--template", "{text} is"], "needs each of {text}, {mask} once"),
        ([FILMS, FILMS], "Two tasks are named 'films'"),
        ([FILMS, "--config", "typo.yaml"], "Unknown setting 'epoks'. Did you mean 'epochs'?"),
        ([FILMS, "--config", "missing.yaml"], "missing.yaml"),
        ([FILMS, "--address", "127.0.0.1:1"], "Cannot join the Ray cluster at '127.0.0.1:1'"),
    ],
)
def test_bad_input_gets_one_line_and_harms_no_earlier_result(fitted, refusal, tmp_path, monkeypatch, arguments, cause):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "no_label.csv").write_text("text\nA fine film.\nA poor film.\n")
    (tmp_path / "one_class.csv").write_text("text,label\nA fine film.,good\nA great film.,good\n")
    (tmp_path / "typo.yaml").write_text("epoks: 3\n")
    before = contents(fitted)
    assert cause in refusal("fit", *QUICK, "--overwrite", "--out", fitted, *arguments)
    assert contents(fitted) == before


def test_the_wrong_folder_is_named(fitted, refusal):
    assert "Name one of its subfolders: 'films', 'gadgets', 'hotels'" in refusal("predict", fitted, "--text", "a")
    assert "holds a meta-learner" in refusal("predict", fitted / "meta", "--text", "a")
    assert "holds a classifier" in refusal("tms", fitted / "films", HOTELS, "--out", fitted)


def test_a_config_file_words_a_task_and_a_flag_wins_over_it(run, tmp_path):
    wording = {"template": "Verdict: {mask}. {text}", "label_words": {"negative": "bad", "positive": "good"}}
    (tmp_path / "run.yaml").write_text(yaml.safe_dump({"epochs": 9, "seed": 4, "per_task": {"films": wording}}))
    notes = run("fit", FILMS, "--config", tmp_path / "run.yaml", *QUICK, "--out", tmp_path / "out").err
    assert "⟦Verdict:⟧ [MASK]⟦.⟧ A warm" in notes and "negative = bad, positive = good" in notes
    classifier = Classifier.load(tmp_path / "out/films")
    assert (classifier.epochs, classifier.seed) == (1, 4)


@pytest.mark.parametrize("config", sorted(EXAMPLES.glob("*.yaml")), ids=lambda file: file.name)
def test_the_shipped_configs_parse(config):
    assert Fit.parse(["--config", str(config)]).replace(config=None) != Fit()


@pytest.mark.parametrize("command", COMMANDS)
def test_each_command_is_a_script_whose_help_loads_no_torch(command):
    script = [sys.executable, "-X", "importtime", ROOT / f"jobs/{command}.py", "--help"]
    done = subprocess.run(script, capture_output=True, text=True, check=True)
    assert f"transprompt {command}" in done.stdout
    assert " torch\n" not in done.stderr


def test_predict_finds_the_training_columns_and_keeps_all_others(run, tmp_path):
    texts, labels = texts_and_labels("films")
    frame = pd.DataFrame(
        {"No": [f"00{at}" for at in range(16)], "Subject": texts[::-1], "Body": texts, "Verdict": labels}
    )
    frame.to_csv(tmp_path / "tickets.csv", sep=";", index=False)
    run(
        "fit",
        tmp_path / "tickets.csv",
        "--text-column",
        "subject",
        "--text-column",
        "body",
        *QUICK,
        "--out",
        tmp_path / "m",
    )
    new = frame.drop(columns="Verdict").assign(prediction="NA")
    new.loc[3, ["Subject", "Body"]] = ""
    new.to_csv(tmp_path / "new.csv", index=False)
    run(
        "predict",
        tmp_path / "m/tickets",
        tmp_path / "new.csv",
        "--top-k",
        "5",
        "--probabilities",
        "--out",
        tmp_path / "out.parquet",
    )
    out = pd.read_parquet(tmp_path / "out.parquet")
    assert out[new.columns].to_dict("list") == new.to_dict("list")
    added = [
        "new_prediction",
        "confidence",
        "prediction_2",
        "confidence_2",
        "probability_negative",
        "probability_positive",
    ]
    assert out.columns[4:].tolist() == added
    assert (out["confidence"] == out[added[4:]].max(axis=1)).all() and (
        out["new_prediction"] != out["prediction_2"]
    ).all()


def test_cv_reports_an_estimate(run, tmp_path):
    printed = run("fit", FILMS / "train.csv", *QUICK, "--cv", "--folds", "2", "--out", tmp_path).out
    estimate = json.loads((tmp_path / "metrics.json").read_text())["train"]["cv"]
    assert f"{estimate['accuracy']:.1%} on 16 rows, cross-validated" in printed


def test_without_ray_a_flag_that_needs_it_says_what_to_install(refusal, monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "ray", None)
    assert "transprompt[cluster]" in refusal("fit", FILMS, "--workers", "2", "--out", tmp_path)
