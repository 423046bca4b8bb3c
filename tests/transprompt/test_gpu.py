"""The GPU's own paths against the CPU's, and recorded steps against plain ones."""

import copy

import numpy as np
import pytest
import torch
from transformers import AutoTokenizer

from tests.helpers import EXACT, TINY, example, largest_difference, mixed_tasks, random_network, texts_and_labels
from transprompt import Classifier, MetaLearner, Task
from transprompt.model.backbone import Backbone
from transprompt.model.inference import Reader
from transprompt.model.network import PromptModel
from transprompt.progress import unwatched
from transprompt.training.engine import TorchEngine
from transprompt.training.loop import train
from transprompt.training.replay import ReplayEngine
from transprompt.training.setup import add_tasks, prepare

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")

MODELS = [("roberta", "words"), ("bert", "mean"), ("mpnet", "mean"), ("bert", "first")]
UNRECORDED = [("distilbert", "words"), ("modernbert", "words"), ("deberta-v2", "words")]


def untrained(architecture, reading):
    network = random_network(architecture, initializer_range=0.1)
    backbone = Backbone(
        network if reading == "words" else network.base_model, AutoTokenizer.from_pretrained(TINY), reading
    )
    model = PromptModel(backbone, "test", 8)
    long = Task.of(["so long " * 100, "a dull film " * 30, "fine", "no"], ["x", "y", "x", "y"], name="long")
    return model, add_tasks(model, [prepare(model, task, EXACT) for task in [*mixed_tasks(), long]], EXACT)


def relative_error(found, expected):
    return float((found.cpu() - expected.cpu()).norm() / expected.norm())


def flat(tensors):
    return torch.cat([tensor.detach().flatten().cpu() for tensor in tensors if tensor is not None])


@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 2e-3), ("bf16", 5e-2)])
@pytest.mark.parametrize("kind", MODELS + UNRECORDED, ids="-".join)
def test_states_and_gradients_equal_the_cpus(kind, precision, tolerance):
    on_cpu, examples = untrained(*kind)
    on_gpu = copy.deepcopy(on_cpu).place(EXACT.replace(device="cuda", precision=precision))
    rows, found = np.arange(len(examples)), []
    direction = torch.randn(len(rows), on_cpu.backbone.width)
    for model in (on_gpu, on_cpu):
        model.train().backbone.eval()
        embeddings = model(examples.batch(rows).to(model.device)).embeddings.cpu()
        (embeddings * direction).sum().backward()
        found.append((embeddings.detach(), flat(weight.grad for weight in model.parameters())))
    for ours, expected in zip(*found, strict=True):
        assert relative_error(ours, expected) < tolerance
    [(places, read)] = Reader(on_gpu).embeddings(examples, rows)
    assert relative_error(read, found[1][0][places]) < tolerance


def trained(start, examples, engine_class, settings):
    model = copy.deepcopy(start).place(settings)
    engine = engine_class(model, settings)
    train(engine, examples, settings, {"scores": torch.linspace(0.2, 1, len(examples))}, unwatched, unwatched, None)
    return engine


@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-2), ("bf16", 0.1)])
@pytest.mark.parametrize("kind", MODELS, ids="-".join)
def test_recorded_steps_equal_plain_ones(kind, precision, tolerance):
    start, examples = untrained(*kind)
    settings = EXACT.replace(device="cuda", precision=precision, epochs=5, batch_size=8)
    replayed, plain = (trained(start, examples, engine, settings) for engine in (ReplayEngine, TorchEngine))
    assert len(replayed.recordings) > 1
    moves = [flat(engine.model.parameters()) - flat(start.parameters()) for engine in (replayed, plain)]
    assert relative_error(*moves) < tolerance


def test_the_seed_decides_the_dropout_of_recorded_steps():
    start, examples = untrained("roberta", "words")
    settings = EXACT.replace(device="cuda", epochs=4, dropout=True)
    first, again = (trained(start, examples, ReplayEngine, settings).model for _ in range(2))
    without = trained(start, examples, ReplayEngine, settings.replace(dropout=False)).model
    assert largest_difference(first, again) < 1e-5 < 1e-4 < largest_difference(first, without)


def test_a_model_trained_on_a_gpu_learns_and_predicts_the_same_on_a_cpu(tmp_path):
    state = torch.cuda.get_rng_state()
    meta = MetaLearner(TINY, learning_rate=6e-4, epochs=15).fit([example("films"), example("gadgets")])
    classifier = meta.adapt(Task.of(*texts_and_labels("hotels")))
    assert classifier.model_.device.type == "cuda" and torch.equal(state, torch.cuda.get_rng_state())
    assert classifier.score(*texts_and_labels("hotels")) == 1
    classifier.save(tmp_path)
    texts = texts_and_labels("hotels", "test")[0]
    expected = Classifier.load(tmp_path, device="cpu", precision="fp32").predict_proba(texts)
    np.testing.assert_allclose(classifier.predict_proba(texts * 3000), np.tile(expected, (3000, 1)), atol=0.03)
