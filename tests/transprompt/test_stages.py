import copy
from dataclasses import replace

import numpy as np
import pytest
import torch

from tests.helpers import EXACT, TINY, example, largest_difference, mixed_tasks, texts_and_labels, untrained
from transprompt import Classifier, InputError, MetaLearner, Task
from transprompt.model.stored import load_model
from transprompt.pipeline import Run
from transprompt.progress import unwatched
from transprompt.training import stages
from transprompt.training.engine import TorchEngine
from transprompt.training.runner import InProcess
from transprompt.training.setup import prepare, task_model


@pytest.fixture(scope="module")
def meta():
    model, examples = untrained([example("films"), example("gadgets")])
    InProcess().meta_train(model, examples, EXACT, unwatched)
    return model


def test_scores_start_at_one_and_are_renewed_after_each_epoch():
    settings = EXACT.replace(entropy_weight=0, weight_decay=0, epochs=3)
    model, examples = untrained(mixed_tasks(), settings)
    engine, losses = TorchEngine(model, settings), []
    engine.take = lambda parts, rate_factor: losses.append(parts[0].loss(model, 0).item()) or torch.zeros(())
    renewals = iter([0.0, 0.5, 0.25])
    scores = stages.meta_train(engine, examples, settings, lambda: np.full(31, next(renewals)), unwatched)
    assert min(losses[:2]) > 0 and losses[2:4] == [0, 0] and min(losses[4:]) > 0
    assert set(scores.last) == {0.25} and scores.spreads[:, 1].tolist() == [0, 0.5, 0.25]


def test_meta_training_moves_every_encoder_and_leaves_the_word_embeddings(meta):
    start, _ = untrained([example("films"), example("gadgets")])
    assert all(encoder().abs().max() > 0 for encoder in (meta.universal, *meta.encoders))
    assert largest_difference(meta.backbone, start.backbone) > 0
    assert largest_difference(*(model.backbone.network.get_input_embeddings() for model in (meta, start))) == 0


@pytest.mark.parametrize("name", ["gadgets", "hotels"])
def test_a_seen_task_starts_from_its_encoder_and_an_unseen_one_from_the_universal(meta, name):
    before = copy.deepcopy(meta)
    lesson = replace(prepare(meta, example(name), EXACT), dev=None)
    source = meta.encoders[1] if name == "gadgets" else meta.universal
    assert largest_difference(task_model(meta.copy(), lesson, EXACT).encoders[0], source) == 0
    trained = stages.specialise(meta.copy(), lesson, EXACT, unwatched)
    assert largest_difference(trained.encoders[0], source) > 0
    assert largest_difference(trained.universal, meta.universal) == 0
    assert largest_difference(meta, before) == 0


@pytest.mark.parametrize(("name", "epochs"), [("films", 3), ("hotels", 4)])
def test_the_development_set_picks_the_epoch_or_for_a_seen_task_the_start(meta, monkeypatch, name, epochs):
    snapshots, verdicts = [], iter([(0.5, -1), (0.9, -2), (0.9, -1), (0.7, 0)])

    def quality(model, examples):
        snapshots.append(copy.deepcopy(model))
        return stages.Quality(*next(verdicts))

    monkeypatch.setattr(stages, "quality", quality)
    lesson = prepare(meta, example(name), EXACT)
    trained = stages.specialise(meta.copy(), lesson, EXACT.replace(epochs=epochs), unwatched)
    assert (largest_difference(snapshots[0].backbone, meta.backbone) == 0) == (name == "films")
    assert [largest_difference(trained, snapshot) == 0 for snapshot in snapshots] == [False, False, True, False]


def test_a_tasks_model_does_not_depend_on_the_order_of_the_tasks(tmp_path):
    settings = EXACT.replace(dropout=True)
    tasks = [example("films"), example("hotels"), *mixed_tasks()[1:]]
    Run(str(tmp_path), settings).meta_train([tasks[0], *tasks[2:]])
    Run(str(tmp_path / "forward"), settings).adapt(str(tmp_path / "meta"), tasks)
    Run(str(tmp_path / "backward"), settings).adapt(str(tmp_path / "meta"), tasks[::-1])
    for task in tasks:
        models = [load_model(tmp_path / order / task.name, "classifier")[0] for order in ("forward", "backward")]
        assert largest_difference(*models) == 0


def test_a_meta_learner_survives_saving(tmp_path):
    learner = MetaLearner(**dict(EXACT)).fit(mixed_tasks())
    assert {name: len(scores) for name, scores in learner.scores_.items()} == {"films": 16, "pairs": 9, "gadgets": 6}
    learner.save(tmp_path / "meta")
    for task in (example("films"), example("hotels")):
        models = [source.adapt(task).model_ for source in (learner, MetaLearner.load(tmp_path / "meta", device="cpu"))]
        assert largest_difference(*models) == 0


def test_training_fits_the_rows():
    texts, labels = texts_and_labels("films")
    assert Classifier(TINY, epochs=0).fit(texts, labels).score(texts, labels) < 1
    assert Classifier(TINY, epochs=30, learning_rate=6e-4).fit(texts, labels).score(texts, labels) == 1


def test_a_loss_that_is_not_finite_stops_training():
    model, examples = untrained([example("films")])
    model.heads[0].weight.data.fill_(torch.nan)
    with pytest.raises(InputError, match="not finite at step 1"):
        InProcess().meta_train(model, examples, EXACT, unwatched)


def test_cross_validation_never_meets_the_held_out_rows(tmp_path):
    words = np.random.default_rng(0).choice(["red", "fox", "tin", "sea", "oak", "jam", "sky", "ink"], (40, 6))
    noise = [
        Task.of(map(" ".join, half), [0, 1] * 10, name=name)
        for name, half in zip("ab", np.split(words, 2), strict=True)
    ]
    report = Run(str(tmp_path), EXACT.replace(epochs=25, learning_rate=5e-4, frozen_share=0)).fit(noise, folds=2)
    stored = Classifier.load(tmp_path / "a")
    assert stored.score(noise[0].train["text"], [0, 1] * 10) == 1
    assert report["a"]["cv"]["rows"] == 20
    assert (report["a"]["cv"]["accuracy"] + report["b"]["cv"]["accuracy"]) / 2 < 0.75


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_cuda_equals_the_cpu(tmp_path):
    texts, labels = texts_and_labels("films")
    on_cpu, on_gpu = (Classifier(**dict(EXACT.replace(device=name))).fit(texts, labels) for name in ("cpu", "cuda"))
    on_gpu.save(tmp_path)
    np.testing.assert_allclose(Classifier.load(tmp_path).predict_proba(texts), on_cpu.predict_proba(texts), atol=1e-2)
