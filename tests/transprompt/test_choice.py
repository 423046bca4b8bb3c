"""Choosing label words, backbones and company from the training rows."""

import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from sklearn.linear_model import Ridge
from transformers import AutoModel, AutoTokenizer

from tests.helpers import EXACT, TINY, TOPICS, example, largest_difference, texts_and_labels
from transprompt import Classifier, Task
from transprompt.config import LARGE_MODEL, MASKED_MODEL, MULTILINGUAL_MODEL, SENTENCE_MODEL, Settings, Wording
from transprompt.data.examples import Examples
from transprompt.data.rows import text_table
from transprompt.model.stored import load_model
from transprompt.pipeline import Run
from transprompt.training import choice, probe
from transprompt.training.choice import choose_models
from transprompt.training.setup import blank_model
from transprompt.training.wording import assign_words, follows_scale

SMALL_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"


def reviews(name, negative, positive):
    texts, labels = map(
        sum, zip(*(texts_and_labels(name, split) for split in ("train", "test")), strict=True), ([], [])
    )
    return Task.of(texts, [positive if label == "positive" else negative for label in labels], name=name)


def subjects():
    names = ["sport", "cooking", "weather", "money", "health"]
    return Task.of([text for topic in TOPICS for text in topic], np.repeat(names, 4), name="subjects")


def test_the_probe_is_a_weighted_ridge_regression_and_its_errors_are_leave_one_out(monkeypatch):
    monkeypatch.setattr(probe, "_PENALTIES", (0.3,))
    labels = np.array([0] * 12 + [1] * 5 + [2] * 3)
    embeddings = np.random.default_rng(0).normal(size=(20, 6)) + np.eye(6)[labels]
    found = probe.fit_probe(torch.tensor(embeddings), labels, 3)

    inputs = embeddings - embeddings.mean(0)
    inputs /= np.linalg.norm(inputs, axis=1, keepdims=True)
    weights, targets = probe.class_weights(labels), np.eye(3)[labels]
    assert weights[-1] / weights[0] == pytest.approx(2)

    def predicted(kept):
        return Ridge(0.3).fit(inputs[kept], targets[kept], weights[kept]).predict(inputs)

    left_out = np.stack([predicted(np.arange(20) != row)[row] for row in range(20)])
    assert found.error_rate == pytest.approx((left_out.argmax(1) != labels).mean())
    ratios = (inputs @ found.weight.numpy().T + found.bias.numpy()) / predicted(slice(None))
    np.testing.assert_allclose(ratios, ratios[0, 0], rtol=1e-3)
    log_loss = torch.nn.functional.cross_entropy(torch.tensor(ratios[0, 0] * left_out), torch.tensor(labels))
    assert found.log_loss == pytest.approx(float(log_loss), rel=1e-3)


def test_words_go_to_the_classes_that_favour_them_whatever_their_frequency():
    logits = np.array([[9.0, 0, 2], [11, 0, 0], [9, 2, 0]])
    assert assign_words(logits, np.arange(3)).tolist() == [2, 0, 1]


def test_sorted_labels_settle_a_close_call_on_a_long_scale():
    def assigned(positions):
        return assign_words(np.outer(positions, np.arange(5.0)), np.arange(5)).tolist()

    assert assigned([0, 1, 2, 3.1, 3]) == [0, 1, 2, 3, 4]
    assert assigned([3, 0, 4, 1, 2]) == [3, 0, 4, 1, 2]


def test_a_scale_is_taken_only_if_it_is_what_parts_the_classes():
    labels, noise = np.repeat([0, 1, 2], 16), np.random.default_rng(0).normal(size=48)
    assert follows_scale(labels + noise, labels, probe_error=0.4, has_pairs=False)
    assert not follows_scale(labels + noise, labels, probe_error=0.0, has_pairs=False)
    assert not follows_scale(noise, labels, probe_error=0.6, has_pairs=False)


def test_the_backbone_follows_from_the_rows():
    german = ["Die Lieferung kam viel zu spät an.", "Das Essen hat uns allen sehr gut geschmeckt."]
    tasks = [
        reviews("hotels", "a", "b"),
        Task.of(texts_and_labels("films")[0], range(16)),
        Task.of(german, ["negative", "positive"]),
        Task.of(["这部电影非常好看", "服务太差了"], ["正面", "负面"]),
    ]
    expected = [MASKED_MODEL, SENTENCE_MODEL, MULTILINGUAL_MODEL, MULTILINGUAL_MODEL]
    assert choose_models(tasks, Settings()) == expected


def inference(repeats=1, words=1, name="inference"):
    pairs = [("A cat sleeps. " * words, second) for second in ("A cat rests.", "It is old.", "The cat runs.")]
    return Task.of(pairs * repeats, ["entailment", "neutral", "contradiction"] * repeats, name=name)


def test_few_short_pairs_get_the_large_model():
    tasks = [inference(), inference(repeats=400), inference(words=40)]
    assert choose_models(tasks, Settings()) == [LARGE_MODEL, MASKED_MODEL, MASKED_MODEL]


def test_no_company_moves_a_task_off_the_large_model(monkeypatch):
    monkeypatch.setattr(choice, "blank_model", lambda name, settings: blank_model(TINY, settings))
    tasks = [example("films"), example("gadgets"), inference(), inference(name="other")]
    assert choice.related(tasks, [MASKED_MODEL] * 2 + [LARGE_MODEL] * 2, EXACT) == [True, True, False, False]
    assert choice.related(tasks[1:], [MASKED_MODEL] + [LARGE_MODEL] * 2, EXACT) == [False, True, True]


def test_a_quick_fit_gives_the_encoder_only_the_tasks_where_it_leads(paper_data):
    tasks = [Task.read(paper_data / "other/trec/train.csv"), replace(Task.read("QQP", shots=16), wording=Wording())]
    assert choose_models(tasks, Settings()) == [MASKED_MODEL, SENTENCE_MODEL]


def test_tasks_with_other_labels_for_the_same_things_train_together(tmp_path, capsys):
    phrases = ["truly awful", "rather poor", "about average", "quite good", "absolutely superb"]
    things = ["food", "room", "show", "trip"]
    stars = Task.of(
        [f"The {thing} was {phrase}." for phrase in phrases for thing in things],
        np.repeat([1, 2, 3, 4, 5], 4),
        name="stars",
    )
    tasks = [reviews("films", 1, 0), reviews("gadgets", "neg", "pos"), stars]
    Run(str(tmp_path), Settings(epochs=0)).fit(tasks)
    assert "'films/0 = gadgets/pos = stars/5', 'films/1 = gadgets/neg = stars/1'" in capsys.readouterr().err
    assert len(json.loads((tmp_path / "meta/manifest.json").read_text())["prompts"]) == 3


def test_an_unrelated_task_changes_no_model(tmp_path):
    related = [example("films"), example("gadgets")]
    for folder, tasks in {"related": related, "all": [subjects(), *related], "alone": [subjects()]}.items():
        Run(str(tmp_path / folder), EXACT.replace(dropout=True)).fit(tasks)
    for other, task in [("related", "films"), ("related", "gadgets"), ("alone", "subjects")]:
        assert largest_difference(*(load_model(tmp_path / run / task, "classifier")[0] for run in ("all", other))) == 0


@pytest.mark.parametrize("name", [SMALL_ENCODER, SENTENCE_MODEL])
def test_a_sentence_encoder_gives_its_mean_pooled_vectors(name, tmp_path):
    first, second = (
        ["A cat sleeps.", "Rain is due in the north tonight."],
        ["The kitten naps all day long.", "Buy shares."],
    )
    inputs = AutoTokenizer.from_pretrained(name)(first + second, padding=True, return_tensors="pt")
    states = AutoModel.from_pretrained(name)(**inputs).last_hidden_state
    stock = torch.nn.functional.normalize((states * inputs["attention_mask"][..., None]).sum(1))
    for texts, expected in ((first, stock[:2]), (list(zip(first, second, strict=True)), (stock[:2] - stock[2:]).abs())):
        model = Classifier(name, epochs=0, precision="fp32", device="cpu").fit(texts, [0, 1]).model_
        examples = Examples.encode(text_table(texts), model.prompts[0], model.backbone.tokenizer)
        torch.testing.assert_close(model(examples.batch(np.arange(2))).embeddings, expected, atol=1e-5, rtol=0)


def test_a_sentence_encoder_trains_and_survives_saving(tmp_path):
    classifier = Classifier(SMALL_ENCODER, epochs=2).fit(subjects())
    texts = ["The goalkeeper saved it.", "Boil the rice gently."]
    assert classifier.predict(texts).tolist() == ["sport", "cooking"]
    classifier.save(tmp_path)
    np.testing.assert_array_equal(Classifier.load(tmp_path).predict_proba(texts), classifier.predict_proba(texts))


def test_a_checkpoint_with_no_language_model_head_uses_no_words(tmp_path):
    AutoModel.from_pretrained(TINY).save_pretrained(tmp_path / "bare")
    AutoTokenizer.from_pretrained(TINY).save_pretrained(tmp_path / "bare")
    Classifier(str(tmp_path / "bare"), epochs=1).fit(example("films")).save(tmp_path / "model")
    assert Classifier.load(tmp_path / "model").model_.prompts[0].label_words is None
