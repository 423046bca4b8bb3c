import datasets
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.helpers import example
from transprompt import InputError, Task
from transprompt.data.overlap import without_overlap
from transprompt.training.folds import held_out_masks


def counts(table):
    return np.bincount(table["label"].to_numpy()).tolist()


def test_k_shot_is_seeded_balanced_and_apart_from_its_dev_set():
    task = Task.of([f"text {number}" for number in range(90)], ["a", "b", "b"] * 30)
    first = task.k_shot(4, seed=1)
    assert counts(first.train) == counts(first.dev) == [4, 4]
    assert not set(first.train["text"].to_pylist()) & set(first.dev["text"].to_pylist())
    assert first.train == task.k_shot(4, seed=1).train
    assert first.train != task.k_shot(4, seed=2).train


@given(st.lists(st.integers(0, 3), min_size=2, max_size=40), st.integers(2, 6))
def test_folds_hold_out_each_row_once_and_keep_every_class(labels, folds):
    labels = np.array(labels)
    masks = held_out_masks(labels, folds, seed=0)
    assert np.sum(masks, axis=0).tolist() == (np.bincount(labels)[labels] > 1).tolist()
    assert all(set(labels[~mask]) == set(labels) for mask in masks)


def test_rows_that_another_task_holds_out_are_dropped(capsys):
    leaky = Task.of(["the animation is BREATHTAKING", "fine", "poor"], ["x", "x", "y"], name="leaky")
    kept, _ = without_overlap([leaky, example("films")])
    assert kept.train["text"].to_pylist() == ["fine", "poor"]
    assert "leaky: left out 1 training row" in capsys.readouterr().err
    assert len(without_overlap([leaky, example("films")], keep=True)[0].train) == 3


def test_overlap_that_empties_a_class_is_refused():
    leaky = Task.of(["The animation is breathtaking.", "poor"], ["x", "y"])
    with pytest.raises(InputError, match="every training row labelled 'x'"):
        without_overlap([leaky, example("films")])


@pytest.mark.parametrize(
    ("name", "train", "test"),
    [
        ("SST-2", [3310, 3610], [428, 444]),
        ("mr", [4331, 4331], [1000, 1000]),
        ("MRPC", [1194, 2474], [129, 279]),
        ("snli", [11132, 10949, 10787], [3278, 3329, 3235]),
        ("MNLI", [12874, 12878, 12840], [3213, 3479, 3123]),
        ("QQP", [25496, 18372], [25545, 14885]),
    ],
)
def test_the_papers_tasks_have_their_published_counts(paper_data, name, train, test):
    whole, few = Task.read(name), Task.read(name, shots=16, split=21, test_rows=100)
    assert (counts(whole.train), counts(whole.test)) == (train, test)
    assert counts(few.train) == counts(few.dev) == [16] * len(train)
    assert len(few.test) == 100


def test_cr_loses_only_its_blank_training_texts(paper_data):
    task = Task.read("cr")
    assert (len(task.train), counts(task.test)) == (1772, [1000, 1000])


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """Stands in for the hub with local Parquet files in its schema."""
    monkeypatch.delenv("TRANSPROMPT_DATA", raising=False)
    load = datasets.load_dataset

    def publish(name, configuration, splits, labels):
        for split, columns in splits.items():
            rows = datasets.Dataset.from_dict(columns).cast_column("label", datasets.ClassLabel(names=labels))
            rows.to_parquet(tmp_path / f"{split}.parquet")

        def load_copy(*asked):
            assert asked == (name, configuration)
            files = {split: str(tmp_path / f"{split}.parquet") for split in splits}
            return load("parquet", data_files=files, cache_dir=str(tmp_path / "cache"))

        monkeypatch.setattr(datasets, "load_dataset", load_copy)
        monkeypatch.setattr(datasets.config, "HF_UPDATE_DOWNLOAD_COUNTS", False)

    return publish


def test_a_pair_task_is_read_from_the_hubs_schema(hub):
    rows = {"premise": list("abcd"), "hypothesis": list("wxyz"), "label": [0, 1, 2, -1], "idx": [0, 1, 2, 3]}
    splits = {"train": rows, "validation_matched": rows | {"label": [2, 2, 0, 1]}, "test_matched": rows}
    hub("nyu-mll/glue", "mnli", splits, ["entailment", "neutral", "contradiction"])
    task = Task.read("MNLI")
    assert task.classes == ("contradiction", "entailment", "neutral")
    assert task.train.to_pydict() == {"text": list("abc"), "text_pair": list("wxy"), "label": [1, 2, 0]}
    assert task.test["label"].to_pylist() == [0, 0, 1, 2]


def test_a_binary_task_from_the_hub_has_the_classes_of_the_files(hub):
    rows = {"sentence": ["fine", "poor"], "label": [1, 0], "idx": [0, 1]}
    hub("nyu-mll/glue", "sst2", {"train": rows, "validation": rows}, ["negative", "positive"])
    task = Task.read("sst2")
    assert (task.classes, task.train["label"].to_pylist()) == ((0, 1), [1, 0])


def test_any_data_set_of_the_hub_is_a_task(hub):
    rows = {"text": ["where is it", "pay me"], "label": [1, 0]}
    hub(
        "someone/intents",
        None,
        {"train": rows, "validation": rows, "test": rows | {"label": [-1, -1]}},
        ["pay", "find"],
    )
    task = Task.read("someone/intents")
    assert (task.name, task.classes, len(task.dev), task.test) == ("intents", ("find", "pay"), 2, None)
