"""What goes wrong for people who train few-shot classifiers, each with its right result."""

import logging
import os
import pickle
import random
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import torch
import transformers
from sklearn.base import clone, is_classifier
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from tests.helpers import TINY, TOPICS, largest_difference, texts_and_labels
from transprompt import Classifier, InputError, Task, progress
from transprompt.data.examples import Examples
from transprompt.data.rows import text_table
from transprompt.training import setup

TEXTS, LABELS = texts_and_labels("films")
LONG = "first " + "middle " * 3000 + "last"


@pytest.fixture(scope="module")
def fitted():
    return Classifier(TINY, epochs=2, precision="fp32").fit(TEXTS, LABELS)


def tokens(classifier, texts):
    model = classifier.model_
    encoded = Examples.encode(text_table(texts), model.prompts[0], model.backbone.tokenizer).table.to_pylist()
    return [(model.backbone.tokenizer.convert_ids_to_tokens(row["ids"]), row["mask"]) for row in encoded]


def test_a_long_text_is_cut_and_the_prompt_is_not(fitted, capsys):
    (cut, anchor), (short, _) = tokens(fitted, [LONG, "fine"])
    assert (len(cut), cut[:2], cut[anchor]) == (256, ["[CLS]", "first"], "[MASK]")
    assert cut[-6:] == ["last", "it", "was", "[MASK]", ".", "[SEP]"] and short[1] == "fine"
    assert capsys.readouterr().err == "task: cut the middle out of 1 row(s) longer than 256 tokens.\n"


def test_either_half_of_a_pair_may_be_long():
    pairs = [(LONG, "short one"), ("short one", LONG), (LONG, LONG), ("a", "b")]
    classifier = Classifier(TINY, epochs=1).fit(pairs, [0, 1, 0, 1])
    for row, anchor in tokens(classifier, pairs[:3]):
        assert (len(row), row[anchor - 1 : anchor + 2]) == (256, ["?", "[MASK]", ","])
        assert {row[1], row[anchor + 2]} <= {"first", "short"} and {row[anchor - 2], row[-2]} <= {"last", "one"}
    with pytest.raises(InputError, match="takes a pair of texts"):
        classifier.predict(["alone"])


@pytest.mark.parametrize(
    "names",
    [
        ["billing problem", "card_not_working", "very good", "Society", "负面"],
        ["card lost", "card stolen", "card blocked"],
        [0, 1],
        [1, 2, 3, 4, 5],
        [True, False],
        ["a", "b"],
        [0.5, 1.5],
        [1, "other"],
    ],
    ids=str,
)
def test_any_labels_train_and_come_back_as_they_were(names):
    texts = [text for topic in TOPICS[: len(names)] for text in topic]
    labels = [name for name in names for _ in range(4)]
    predicted = Classifier(TINY).fit(texts, labels).predict(texts).tolist()
    assert [(label, type(label)) for label in predicted] == [(label, type(label)) for label in labels]


def test_predict_is_the_argmax_in_the_order_of_the_classes(fitted):
    assert (LABELS[0], fitted.classes_.tolist()) == ("positive", ["negative", "positive"])
    found = fitted.predict_proba(TEXTS)
    np.testing.assert_allclose(found.sum(1), 1)
    assert fitted.predict(TEXTS).tolist() == fitted.classes_[found.argmax(1)].tolist()
    assert found[0::2, 1].mean() > found[1::2, 1].mean()


def test_blank_texts_get_a_prediction_each(fitted):
    assert len(fitted.predict(["", None, float("nan"), "  ", "fine"])) == 5
    assert len(fitted.predict(pd.Series(["fine", pd.NA], dtype="string"))) == 2
    assert fitted.predict_proba([]).shape == (0, 2)


def test_special_tokens_and_fields_in_a_text_are_ordinary_text(fitted):
    [(row, anchor)] = tokens(fitted, ["[MASK] [SEP] <mask> {text} {mask}"])
    assert (row.count("[MASK]"), row.count("[SEP]"), anchor) == (1, 1, len(row) - 3)
    assert "".join(row[1:-5]).replace("#", "") == "[mask][sep]<mask>{text}{mask}"


def test_a_rare_class_is_predicted_too():
    texts = TEXTS + texts_and_labels("films", "test")[0] + TOPICS[1][:3] + TOPICS[2][:1]
    classifier = Classifier(TINY).fit(texts, ["film"] * 32 + ["food"] * 3 + ["weather"])
    unseen = ["Stir the onions and add butter.", "Heavy rain and wind tonight.", "A dull sequel with a fine cast."]
    assert classifier.predict(unseen).tolist() == ["food", "weather", "film"]


def test_wrong_labels_are_named_before_the_model_loads(tmp_path, monkeypatch):
    monkeypatch.delattr(setup.Backbone, "load")
    with pytest.raises(InputError, match="only the label 'spam'"):
        Classifier(TINY).fit(["a", "b"], ["spam", "Spam"])
    (tmp_path / "train.csv").write_text("text,label\na,spam\nb,ham\n")
    (tmp_path / "test.csv").write_text("text,label\nc,eggs\n")
    with pytest.raises(InputError, match=r"test.csv has labels that training never had: 'eggs'.*'ham', 'spam'"):
        Task.read(tmp_path)


def global_state():
    logs = (logging.root.level, list(logging.root.handlers), transformers.logging.get_verbosity())
    randomness = (random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist())
    return logs, randomness, torch.get_num_threads(), torch.is_grad_enabled()


def test_a_seed_decides_the_model_and_no_global_state_changes(fitted, tmp_path):
    torch.manual_seed(5)
    before = global_state()
    other = clone(fitted).set_params(seed=1).fit(TEXTS, LABELS)
    again = clone(fitted).fit(TEXTS, LABELS)
    again.save(tmp_path)
    Classifier.load(tmp_path).predict(TEXTS)
    assert global_state() == before
    assert largest_difference(again.model_, fitted.model_) == 0 < largest_difference(other.model_, fitted.model_)


def test_a_saved_model_loads_in_a_new_process_with_no_network_and_no_ray(fitted, tmp_path):
    fitted.save(tmp_path / "model")
    script = (
        "import sys; sys.modules.update(ray=None, deepspeed=None); import numpy, transprompt;"
        "numpy.save('found', transprompt.Classifier.load('model').predict_proba(sys.argv[1:]))"
    )
    offline = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HOME": str(tmp_path / "empty")}
    subprocess.run([sys.executable, "-c", script, *TEXTS], cwd=tmp_path, env=offline, check=True)
    np.testing.assert_allclose(np.load(tmp_path / "found.npy"), fitted.predict_proba(TEXTS), atol=1e-6)


def test_a_loaded_model_trains_on_from_its_weights(fitted, tmp_path):
    fitted.save(tmp_path)
    loaded = Classifier.load(tmp_path).set_params(warm_start=True, epochs=0)
    assert loaded.model_.encoders[0]().abs().max() > 0
    assert largest_difference(loaded.fit(TEXTS, LABELS).model_, fitted.model_) == 0
    assert (
        largest_difference(loaded.set_params(epochs=1).fit(TEXTS, LABELS).model_.encoders, fitted.model_.encoders) > 0
    )


def test_a_prediction_does_not_depend_on_its_neighbours(fitted):
    texts = [*TEXTS, LONG, ""]
    alone = np.concatenate([fitted.predict_proba([text]) for text in texts])
    np.testing.assert_allclose(fitted.predict_proba(texts), alone, atol=1e-5)


def test_training_shows_a_prompt_and_the_time_left_on_standard_error(capsys, monkeypatch):
    monkeypatch.setattr(progress, "_QUIET_SECONDS", 0)
    Classifier(TINY, epochs=5).fit(TEXTS, LABELS)
    printed = capsys.readouterr()
    assert "to end. ⟦It was⟧ [MASK]⟦.⟧" in printed.err and "Training task: 2/5, 0:00:0" in printed.err
    assert printed.out == ""


def test_a_model_with_no_mask_token_or_with_its_own_code_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"has no mask token.*Try FacebookAI/roberta-base"):
        Classifier("distilbert/distilgpt2").fit(TEXTS, LABELS)
    (tmp_path / "config.json").write_text('{"model_type": "own", "auto_map": {"AutoConfig": "own.Config"}}')
    (tmp_path / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    with pytest.raises(InputError, match="needs code of its own"):
        Classifier(str(tmp_path)).fit(TEXTS, LABELS)
    assert not (tmp_path / "ran").exists()


def test_no_network_is_named(monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    with pytest.raises(InputError, match="'nobody/never-fetched': check its name and the network"):
        Classifier("nobody/never-fetched").fit(TEXTS, LABELS)


def test_it_is_a_scikit_learn_estimator(fitted):
    estimator = Classifier(TINY, epochs=1)
    assert is_classifier(estimator) and repr(estimator) == f"Classifier(model={TINY!r}, epochs=1)"
    with pytest.raises(NotFittedError):
        clone(fitted).predict(TEXTS)
    texts, labels = TOPICS[0] + TOPICS[1], [0] * 4 + [1] * 4
    pipeline = make_pipeline(FunctionTransformer(np.char.lower), estimator)
    assert cross_val_score(pipeline, np.array(texts), labels, cv=2, scoring="roc_auc", error_score="raise").mean() > 0.8
    search = GridSearchCV(estimator, {"epochs": [0, 1]}, cv=2, error_score="raise").fit(
        pd.Series(texts), pd.Series(labels)
    )
    assert search.predict(texts).tolist() == labels
    assert pickle.loads(pickle.dumps(fitted)).predict_proba(TEXTS).tolist() == fitted.predict_proba(TEXTS).tolist()


def test_a_data_frame_is_a_task_or_the_texts(fitted):
    frame = pd.DataFrame({"id": range(16), "Review": TEXTS, "Verdict": LABELS})
    assert Task.read(frame).train == Task.of(TEXTS, LABELS).train
    assert fitted.predict(frame[["Review"]]).tolist() == fitted.predict(TEXTS).tolist()
    assert fitted.predict(frame[["id", "Review"]]).tolist() == fitted.predict(TEXTS).tolist()


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: Classifier(epoch=1), "Did you mean 'epochs'"),
        (lambda: Classifier(epochs=-1).fit(TEXTS, LABELS), "epochs: Input should be greater"),
        (lambda: Classifier().fit(TEXTS, LABELS[1:]), "16 texts but 15 labels"),
        (lambda: Classifier().fit("one text", ["a"]), "as a list"),
        (lambda: Classifier().fit(["a", ("b", "c")], [0, 1]), "a pair of texts in every row"),
        (lambda: Classifier().fit(["a", "b"], [[0], [0, 1]]), "A label is a string"),
        (lambda: Classifier().fit(TEXTS), "texts and their labels"),
    ],
)
def test_a_wrong_call_is_refused_with_the_cause(call, cause):
    with pytest.raises(InputError, match=cause):
        call()
