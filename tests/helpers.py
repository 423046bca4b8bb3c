from pathlib import Path

import torch
from transformers import AutoConfig, AutoModelForMaskedLM, AutoTokenizer

from transprompt import Task, storage
from transprompt.config import Settings
from transprompt.model.backbone import Backbone
from transprompt.model.network import PromptModel
from transprompt.model.stored import load_model
from transprompt.training.setup import add_tasks, blank_model, prepare

TINY = "google/bert_uncased_L-2_H-128_A-2"
ROOT = Path(__file__).parents[1]
EXAMPLES = ROOT / "examples"

EXACT = Settings(model=TINY, device="cpu", precision="fp32", dropout=False, epochs=2, learning_rate=1e-4)

TOPICS = [
    [
        "The striker scored a goal.",
        "Our team won the match.",
        "The coach praised the players.",
        "A late penalty won the cup.",
    ],
    [
        "Fry the onions in butter.",
        "Bake the bread for an hour.",
        "Add salt and stir the soup.",
        "Slice the cheese and the ham.",
    ],
    [
        "Heavy rain is due tonight.",
        "Snow and wind in the north.",
        "A sunny and warm weekend.",
        "Storms will reach the coast.",
    ],
    [
        "The bank raised its rates.",
        "Shares fell on the market.",
        "Profits rose last quarter.",
        "Investors sold their bonds.",
    ],
    [
        "The doctor treated the wound.",
        "Take the pills twice a day.",
        "The patient has a fever.",
        "A nurse gave the injection.",
    ],
]

SIZES = {"hidden_size": 32, "num_hidden_layers": 3, "num_attention_heads": 2, "intermediate_size": 48}
ARCHITECTURES = {
    "bert": SIZES,
    "roberta": SIZES,
    "xlm-roberta": SIZES,
    "camembert": SIZES,
    "mpnet": SIZES,
    "distilbert": {"dim": 32, "n_layers": 2, "n_heads": 2, "hidden_dim": 48},
    "modernbert": SIZES | {"local_attention": 16, "pad_token_id": 0},
    # These take the padded path.
    "deberta-v2": SIZES | {"relative_attention": True, "pos_att_type": ["p2c", "c2p"]},
    "albert": SIZES | {"embedding_size": 16},
    "electra": SIZES | {"embedding_size": 16},
}


def random_network(architecture, **extra):
    torch.manual_seed(0)
    options = {"initializer_range": 0.2} | ARCHITECTURES[architecture] | extra
    config = AutoConfig.for_model(architecture, vocab_size=30522, **options)
    return AutoModelForMaskedLM.from_config(config).eval()


def example(name, **options):
    return Task.read(EXAMPLES / name, **options)


def texts_and_labels(name, split="train"):
    task = example(name)
    table = getattr(task, split)
    return table["text"].to_pylist(), [task.classes[label] for label in table["label"].to_pylist()]


def mixed_tasks():
    """Tasks that differ in size, class count, kind of head and number of texts. They have 31 rows."""
    pairs = [
        (f"A {animal} sleeps.", f"A {other} rests.")
        for animal in ("cat", "dog", "cow")
        for other in ("cat", "dog", "hen")
    ]
    return [example("films"), Task.of(pairs, ["a", "b", "c"] * 3, name="pairs"), example("gadgets", shots=3)]


def untrained(tasks, settings=EXACT, network=None):
    if network is None:
        model = blank_model(settings.model, settings)
    else:
        model = PromptModel(Backbone(network, AutoTokenizer.from_pretrained(TINY), "words"), "test", 8).place(settings)
    return model, add_tasks(model, [prepare(model, task, settings) for task in tasks], settings)


def largest_difference(first, second):
    ours, theirs = first.state_dict(), second.state_dict()
    assert ours.keys() == theirs.keys()
    return max(float(torch.dist(ours[name].cpu(), theirs[name].cpu(), torch.inf)) for name in ours)


def stored_difference(first, second):
    """The largest difference between the weights of all the models that two runs wrote."""
    names, others = ([name for name in storage.children(run) if "." not in name] for run in (first, second))
    assert names and names == others
    kinds = {name: "meta-learner" if name == "meta" else "classifier" for name in names}
    return max(
        largest_difference(*(load_model(f"{run}/{name}", kind)[0] for run in (first, second)))
        for name, kind in kinds.items()
    )
