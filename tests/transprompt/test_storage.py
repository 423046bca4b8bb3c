import json

import numpy as np
import pytest

from tests.helpers import TINY, texts_and_labels
from transprompt import Classifier, InputError, MetaLearner
from transprompt.model import stored

TEXTS, LABELS = texts_and_labels("films")


@pytest.fixture(scope="module")
def classifier():
    return Classifier(TINY, epochs=1).fit(TEXTS, LABELS)


@pytest.mark.parametrize("place", ["{}/model", "{}/a [1] *", "memory://bucket/model"])
def test_a_model_replaces_the_one_before_it(classifier, tmp_path, place):
    folder = place.format(tmp_path)
    Classifier(TINY, epochs=0).fit(TEXTS, LABELS).save(folder)
    classifier.save(folder)
    np.testing.assert_array_equal(Classifier.load(folder).predict_proba(TEXTS), classifier.predict_proba(TEXTS))
    assert len(stored.storage.children(folder)) == 2


def test_a_model_is_only_safetensors_and_json(classifier, tmp_path):
    classifier.save(tmp_path)
    assert {file.suffix for file in tmp_path.rglob("*") if file.is_file()} == {".json", ".safetensors"}
    assert json.loads((tmp_path / "manifest.json").read_text())["format"] == 1


def test_a_failed_save_leaves_the_earlier_model_whole(classifier, tmp_path, monkeypatch):
    classifier.save(tmp_path)
    before = sorted(tmp_path.rglob("*"))

    def full_disk(*arguments):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(stored, "save_file", full_disk)
    with pytest.raises(InputError, match="No space left"):
        classifier.save(tmp_path)
    assert sorted(tmp_path.rglob("*")) == before
    assert Classifier.load(tmp_path).predict(TEXTS).tolist() == classifier.predict(TEXTS).tolist()


def test_a_folder_of_other_things_is_not_written_to(classifier, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(InputError, match="is not a TransPrompt model"):
        classifier.save(tmp_path)
    assert [file.name for file in tmp_path.iterdir()] == ["notes.txt"]


@pytest.mark.parametrize("name", ["model.safetensors", "prompts.safetensors", "config.json", "tokenizer.json"])
@pytest.mark.parametrize("harm", ["cut", "remove"])
def test_a_damaged_model_is_refused(classifier, tmp_path, name, harm):
    classifier.save(tmp_path)
    [file] = tmp_path.glob(f"*/{name}")
    if harm == "cut":
        file.write_bytes(file.read_bytes()[:200])
    else:
        file.unlink()
    with pytest.raises(InputError, match="is damaged"):
        Classifier.load(tmp_path)


def test_the_wrong_kind_or_a_newer_format_is_named(classifier, tmp_path):
    classifier.save(tmp_path)
    with pytest.raises(InputError, match="holds a classifier, and this needs a meta-learner"):
        MetaLearner.load(tmp_path)
    manifest = tmp_path / "manifest.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"format": 99}))
    with pytest.raises(InputError, match="format 99"):
        Classifier.load(tmp_path)
