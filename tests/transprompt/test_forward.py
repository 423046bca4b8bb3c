"""The unpadded forward pass against stock transformers."""

import copy
import re

import numpy as np
import pytest
import torch
from transformers import AutoModelForMaskedLM, AutoTokenizer

from tests.helpers import ARCHITECTURES, EXACT, TINY, mixed_tasks, random_network, untrained
from transprompt import Task
from transprompt.data.rows import text_table
from transprompt.hardware import predicts_in_int8, seeded
from transprompt.model.backbone import Backbone
from transprompt.model.dropout import dropout
from transprompt.model.frozen import Int8Linear
from transprompt.model.inference import Reader
from transprompt.model.network import PromptModel
from transprompt.model.prediction import probabilities
from transprompt.progress import unwatched
from transprompt.training.runner import InProcess
from transprompt.training.setup import add_tasks, prepare

TEXTS = ["great fun", "a dull and lifeless film " * 12, "bad", "it held me from start to end", "so long " * 70]


def ours(network):
    model = PromptModel(Backbone(copy.deepcopy(network), AutoTokenizer.from_pretrained(TINY), "words"), "test", 8)
    task = Task.of(TEXTS, [0, 1, 0, 1, 0], template="{text} It was {mask}.", label_words={0: "terrible", 1: "great"})
    examples = add_tasks(model, [prepare(model, task, EXACT)], EXACT)
    return model.eval(), model(examples.batch(np.arange(len(TEXTS))))


def stock(network):
    tokenizer = AutoTokenizer.from_pretrained(TINY)
    inputs = tokenizer([f"{text} It was [MASK]." for text in TEXTS], padding=True, return_tensors="pt")
    output = network(inputs["input_ids"], attention_mask=inputs["attention_mask"], output_hidden_states=True)
    at_mask = inputs["input_ids"] == tokenizer.mask_token_id
    words = tokenizer.convert_tokens_to_ids(["terrible", "great"])
    return output.logits[at_mask][:, words], output.hidden_states[-1][at_mask]


@pytest.mark.parametrize("architecture", ["pretrained", *ARCHITECTURES])
def test_logits_states_and_gradients_equal_stock_transformers(architecture):
    network = (
        AutoModelForMaskedLM.from_pretrained(TINY) if architecture == "pretrained" else random_network(architecture)
    )
    model, output = ours(network)
    logits, states = stock(network)
    torch.testing.assert_close(output.logits, logits, atol=1e-4, rtol=1e-4)
    torch.testing.assert_close(output.embeddings, states, atol=1e-4, rtol=1e-4)

    output.logits.sum().backward()
    logits.sum().backward()
    for name, weight in model.backbone.network.named_parameters():
        if weight.requires_grad:
            torch.testing.assert_close(weight.grad, network.get_parameter(name).grad, atol=1e-3, rtol=1e-3)


def test_a_model_with_an_unusual_head_has_a_fitted_head():
    network = random_network("deberta-v2", legacy=False, tie_word_embeddings=False)
    model, output = ours(network)
    assert model.prompts[0].label_words is None
    torch.testing.assert_close(output.embeddings, stock(network)[1], atol=1e-4, rtol=1e-4)


def test_a_prompt_is_the_template_plus_the_mean_of_two_corrections():
    model, examples = untrained(mixed_tasks())
    for encoder, bias in zip([model.universal, *model.encoders], [1.0, 3.0, 7.0, 9.0], strict=True):
        encoder.output.bias.data.fill_(bias)
    seen = []
    model.backbone.register_forward_pre_hook(lambda module, inputs: seen.append(inputs[1][:, 0].tolist()))
    batch = examples.batch(np.array([0, 16]))
    model(batch)
    tokens = model.backbone.tokenizer.convert_ids_to_tokens(batch.ids)
    corrected = [(token, correction) for token, correction in zip(tokens, seen[0], strict=True) if correction]
    assert corrected == [("it", 2), ("was", 2), (".", 2), ("?", 4), (",", 4)]


def test_dropout_keeps_the_mean_and_drops_its_share_of_every_channel():
    with seeded(0):
        dropped = dropout(torch.ones(20_001, 7), 0.1)
    assert dropped.unique().tolist() == pytest.approx([0, 256 / 230])
    torch.testing.assert_close((dropped == 0).float().mean(0), torch.full([7], 0.1), atol=0.01, rtol=0)


@pytest.mark.parametrize("architecture", ["roberta", "mpnet", "distilbert", "modernbert", "deberta-v2"])
def test_frozen_matrices_stay_and_thawing_a_copy_leaves_the_original(architecture):
    model, examples = untrained(mixed_tasks(), network=random_network(architecture))

    def changed_matrices(own, share):
        before = copy.deepcopy(model)
        InProcess().meta_train(own, examples, EXACT.replace(frozen_share=share, epochs=1), unwatched)
        pairs = zip(before.backbone.named_parameters(), model.backbone.parameters(), strict=True)
        names = [name for (name, old), new in pairs if old.ndim == 2 and not old.equal(new)]
        return {int(layer) for name in names for layer in re.findall(r"layers?\.(\d)", name)}

    assert changed_matrices(model, 0.5) == set(range(1, model.backbone.network.config.num_hidden_layers))
    thawed = model.copy()
    assert changed_matrices(thawed, 0) == set()
    assert len(thawed.trainable_weights()) > len(model.trainable_weights())


needs_int8 = pytest.mark.skipif(not predicts_in_int8("auto", torch.device("cpu")), reason="this CPU has no fast int8")


@needs_int8
@torch.no_grad()
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_an_int8_layer_withstands_a_channel_that_is_far_larger_than_the_rest(dtype):
    torch.manual_seed(0)
    layer, states = torch.nn.Linear(256, 64), torch.randn(2, 100, 256)
    states[..., 0] = 100 + 10 * states[..., 0]
    layer.weight[:, 0] /= 100
    in_int8, (sample, later) = Int8Linear([layer]), states.to(dtype)
    in_int8(sample)
    expected = layer(later.float())
    assert (in_int8(later) - expected).std() < 0.02 * expected.std(0).mean()


@needs_int8
@torch.no_grad()
@pytest.mark.parametrize("rows", [1, 3, 200])
def test_the_largest_int8_products_do_not_overflow(rows):
    torch.manual_seed(0)
    layer, states = torch.nn.Linear(512, 64), torch.ones(rows, 512)
    # Equal in size, and in turn like and unlike their neighbours in sign.
    layer.weight.copy_(torch.tensor([[1.0, 1, 1, 1], [1, -1, 1, -1]]).repeat(32, 128))
    in_int8 = Int8Linear([layer])
    in_int8(torch.zeros(2, 512))
    torch.testing.assert_close(in_int8(states), layer(states), atol=0.01, rtol=0)


@needs_int8
@pytest.mark.parametrize("architecture", ["roberta", "mpnet"])
def test_int8_predictions_are_near_fp32_and_do_not_depend_on_other_rows(architecture):
    model, _ = ours(random_network(architecture, hidden_size=512, initializer_range=0.04))

    def predicted(texts, precision):
        reader = Reader(model.place(EXACT.replace(precision=precision)), finished=True)
        assert isinstance(reader.layers[0].mix, Int8Linear) if precision == "auto" else not reader.layers
        return probabilities(reader, text_table(texts))

    together = predicted(TEXTS, "auto")
    np.testing.assert_allclose(together, predicted(TEXTS, "fp32"), atol=0.02)
    np.testing.assert_allclose(together[[2, 0]], predicted([TEXTS[2], TEXTS[0]], "auto"), atol=2e-3)
