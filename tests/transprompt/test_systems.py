"""The paper's baselines."""

import json
from math import log

import numpy as np
import pytest
import torch
from transformers import AutoModel, AutoTokenizer

from tests.helpers import EXACT, TINY, example, largest_difference, mixed_tasks, texts_and_labels, untrained
from transprompt import Classifier, InputError, MetaLearner, Task
from transprompt.model.stored import load_model
from transprompt.pipeline import Run
from transprompt.progress import unwatched
from transprompt.systems import SYSTEMS
from transprompt.training import search, stages
from transprompt.training.engine import TorchEngine
from transprompt.training.setup import blank_model


def stored(folder):
    return load_model(folder, "meta-learner" if folder.name == "meta" else "classifier")[0]


@pytest.mark.parametrize("name", [name for name in SYSTEMS if name != "lm-bff-auto"])
def test_each_system_has_its_own_stages_and_encoders(name, tmp_path):
    system, settings = SYSTEMS[name], EXACT.replace(system=name, epochs=1)
    report = Run(str(tmp_path), settings).fit([example("films"), example("gadgets")], [example("hotels")])
    assert all(entry["test"]["rows"] for entry in report.values()) and len(report) == 3
    assert (tmp_path / "meta").exists() == (system.stages != "alone")
    films, gadgets, hotels = (stored(tmp_path / task) for task in report)
    assert (largest_difference(films.backbone, hotels.backbone) > 0) and films.system == system
    if system.stages != "both":  # where it is, the dev sets may keep the meta-learner for both tasks
        assert (largest_difference(films.backbone, gadgets.backbone) == 0) == (system.stages == "joint")
    assert bool(films.universal().any()) == (name == "transprompt")
    assert bool(hotels.encoders[0]().any()) == name.startswith(("transprompt", "p-tuning"))
    assert ("{mask}" in films.prompts[0].template) == ("fine-tuning" not in name)


def test_a_joint_system_sweeps_its_one_model_and_cross_validates(tmp_path):
    tasks = [Task.of(*texts_and_labels(name), name=name) for name in ("films", "gadgets")]
    settings = EXACT.replace(system="lm-bff-mtl", epochs=1)
    report = Run(str(tmp_path), settings, rates=[1e-5, 3e-4]).fit(tasks, folds=2)
    sweep = json.loads((tmp_path / "meta/manifest.json").read_text())["results"]["sweep"]
    best = max(sweep, key=lambda trial: (trial["accuracy"], trial["log_likelihood"]))["learning_rate"]
    assert [(entry["learning_rate"], entry["cv"]["rows"]) for entry in report.values()] == [(best, 16)] * 2


def test_fine_tuning_reads_a_pair_as_transformers_does():
    model, examples = untrained(mixed_tasks()[1:2], EXACT.replace(system="fine-tuning-mtl"))
    inputs = AutoTokenizer.from_pretrained(TINY)("A cat sleeps.", "A cat rests.", return_tensors="pt")
    batch = examples.batch(np.arange(1))
    assert batch.ids.tolist() == inputs["input_ids"][0].tolist()
    expected = AutoModel.from_pretrained(TINY)(inputs["input_ids"]).last_hidden_state[:, 0]
    torch.testing.assert_close(model(batch).embeddings, expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(
    ("changes", "passes"),
    [({}, 3), ({"prototype_scores": False}, 0), ({"system": "p-tuning-mtl"}, 0), ({"system": "meta-fine-tuning"}, 1)],
)
def test_how_often_the_rows_are_scored(changes, passes):
    settings, calls = EXACT.replace(epochs=3, **changes), []
    model, examples = untrained(mixed_tasks(), settings)
    score = lambda: calls.append(1) or np.full(31, 0.5)  # noqa: E731
    found = stages.meta_train(TorchEngine(model, settings), examples, settings, score, unwatched)
    assert len(calls) == passes and set(found.last) == {0.5 if passes else 1}
    assert settings.entropy_reward == (0 if "system" in changes else 0.01)


def test_task_confusion_is_a_tenth_of_a_cross_entropy_and_reaches_the_backbone():
    model, examples = untrained(mixed_tasks(), EXACT.replace(system="meta-fine-tuning"))
    batch = examples.batch(np.array([0, 16, 30]))
    model(batch).penalties.sum().backward()
    assert model.backbone.network.encoder.layer[0].output.dense.bias.grad.any()
    model.confusion.guess.weight.data.zero_()
    model.confusion.guess.bias.data.zero_()
    assert model(batch).penalties.tolist() == pytest.approx([0.1 * log(3)] * 3)


def test_word_assignments_are_ranked_by_accuracy_and_repeat_no_word():
    # Word 0 is the likeliest in both classes. Only words 1 and 2 tell them apart.
    likelihoods = np.log([[0.7, 0.2, 0.1], [0.6, 0.3, 0.1], [0.7, 0.1, 0.2], [0.6, 0.1, 0.3]])
    ranked = search.ranked_assignments(likelihoods, np.array([0, 0, 1, 1]), 99).tolist()
    assert ranked[0] == [1, 2] and ranked[-1] == [2, 1] and len(ranked) == 6


@pytest.mark.parametrize(
    ("filling", "template"),
    [
        ("<pad><extra_id_0> It is<extra_id_1> .<extra_id_2>", "{text} It is {mask}."),
        ("<pad><extra_id_0>.<extra_id_1> film!<extra_id_2><pad>", "{text}. {mask} film!"),
        ("<pad><extra_id_0> It is<extra_id_1> and so on", None),
        ("<pad><extra_id_0> <unk><extra_id_1>.<extra_id_2>", None),
    ],
)
def test_a_filling_becomes_a_template(filling, template):
    assert search.filled_frame("{text}<extra_id_0> {mask}<extra_id_1>", filling) == template


def test_the_search_keeps_the_candidate_that_does_best(monkeypatch):
    settings, task = EXACT.replace(system="lm-bff-auto", epochs=1), example("films")
    candidates = search.candidate_prompts(task, blank_model(TINY, settings), settings)
    assert len({own.template for own in candidates}) == 3 and len({own.label_words for own in candidates}) == 3
    monkeypatch.setattr(search, "candidate_prompts", lambda *arguments: candidates)
    alone = [
        Classifier(**dict(settings.replace(system="lm-bff-man"))).fit(
            task.worded(
                task.wording.replace(
                    template=own.template, label_words=dict(zip(own.classes, own.label_words, strict=True))
                )
            )
        )
        for own in candidates
    ]
    found = Classifier(**dict(settings)).fit(task)
    on_dev = [own.score(*texts_and_labels("films", "dev")) for own in alone]
    assert on_dev[candidates.index(found.model_.prompts[0])] == max(on_dev) > min(on_dev)


def test_a_meta_learner_belongs_to_one_system(tmp_path):
    with pytest.raises(InputError, match="p-tuning trains each task on its own"):
        MetaLearner(TINY, system="p-tuning").fit([example("films")])
    MetaLearner(TINY, system="meta-fine-tuning", epochs=1).fit(mixed_tasks()).save(tmp_path / "meta")
    with pytest.raises(InputError, match="Pass --system meta-fine-tuning"):
        Run(str(tmp_path), EXACT).adapt(str(tmp_path / "meta"), [example("films")])
