"""The method's formulas against figures worked out by hand."""

from math import exp, log, sqrt

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from transprompt.config import Settings
from transprompt.data.template import Prompt
from transprompt.training.loop import rate_factor
from transprompt.training.objective import row_losses
from transprompt.training.prototypes import Prototypes, Totals
from transprompt.training.sampler import epoch_batches, task_probabilities


def scores(rows, classes, **settings):
    """`rows` has (task, class, embedding)."""
    prompts = [
        Prompt(task=str(at), classes=own, template="{text} {mask}", label_words=None, max_length=16)
        for at, own in enumerate(classes)
    ]
    tasks, labels, embeddings = (np.array(column) for column in zip(*rows, strict=True))
    totals = Totals.zero(prompts, embeddings.shape[1])
    totals.add(torch.tensor(embeddings), tasks, labels)
    return Prototypes.of([totals], prompts, Settings(**settings)).scores(torch.tensor(embeddings), tasks, labels)


def share(own, other):
    return exp(own / 0.2) / (exp(own / 0.2) + exp(other / 0.2))


# Mean (10, 10); the centred centroids point along +x and -x.
FIRST = [(0, 0, (13.0, 14.0)), (0, 0, (13.0, 6.0)), (0, 1, (7.0, 10.0)), (0, 1, (7.0, 10.0))]
# Mean (0, 5); the centred centroids point along +y and -y.
SECOND = [(1, 0, (0.0, 6.0)), (1, 1, (0.0, 4.0))]


def test_score_mixes_the_own_task_and_the_other():
    found = scores(FIRST + SECOND, [("a", "b"), ("a", "b")], own_task_weight=0.7)
    # The first row, centred, is (3, 4): its cosine is 0.6 with +x and 0.8 with +y.
    assert found[0] == pytest.approx(0.7 * share(0.6, -0.6) + 0.3 * share(0.8, -0.8))
    assert found[1] == pytest.approx(0.7 * share(0.6, -0.6) + 0.3 * share(-0.8, 0.8))
    assert found[2] == pytest.approx(0.7 * share(1, -1) + 0.3 * 0.5)
    assert found[4] == pytest.approx(0.7 * share(1, -1) + 0.3 * 0.5)


def test_labels_are_matched_by_meaning_not_by_index():
    found = scores(FIRST + SECOND, [("a", "b"), ("B", "A")])
    assert found[0] == pytest.approx(0.5 * share(0.6, -0.6) + 0.5 * share(-0.8, 0.8))


def test_a_label_that_no_other_task_has_gets_the_own_term():
    assert scores(FIRST, [("a", "b")])[0] == pytest.approx(share(0.6, -0.6))
    assert scores(FIRST + SECOND, [("aa", "bb"), ("cc", "bb")])[0] == pytest.approx(share(0.6, -0.6))


def test_the_cross_term_averages_over_the_tasks_that_have_the_label():
    third = [(2, 0, (1.0, 1.0)), (2, 1, (-1.0, -1.0))]
    unrelated = [(3, 0, (5.0, 0.0)), (3, 1, (0.0, 1.0)), (3, 2, (2.0, 2.0))]
    found = scores(FIRST + SECOND + third + unrelated, [("a", "b")] * 3 + [("x", "y", "z")])
    diagonal = 1.4 / sqrt(2)
    assert found[0] == pytest.approx(0.5 * share(0.6, -0.6) + 0.25 * (share(0.8, -0.8) + share(diagonal, -diagonal)))


@given(st.integers(0, 1000), st.floats(-50, 50))
def test_scores_lie_between_0_and_1_and_ignore_a_shift_of_one_task(seed, shift):
    points = np.random.default_rng(seed).normal(size=(12, 4))
    rows = [(at // 6, at % 2, point) for at, point in enumerate(points)]
    found = scores(rows, [("a", "b")] * 2)
    assert ((found > 0) & (found <= 1)).all()
    shifted = [(task, label, point + shift * task) for task, label, point in rows]
    np.testing.assert_allclose(scores(shifted, [("a", "b")] * 2), found, atol=1e-6)


def test_loss_weights_the_cross_entropy_and_subtracts_the_entropy():
    logits = torch.tensor([[log(3), 0.0, -1e9], [0.0, 0.0, log(2)]])
    found = row_losses(logits, torch.tensor([0, 1]), torch.tensor([0.8, 0.5]), entropy_weight=0.1)
    first_entropy = -(0.75 * log(0.75) + 0.25 * log(0.25))
    second_entropy = -(2 * 0.25 * log(0.25) + 0.5 * log(0.5))
    expected = [-0.8 * log(0.75) - 0.1 * first_entropy, -0.5 * log(0.25) - 0.1 * second_entropy]
    assert found.tolist() == pytest.approx(expected)


def test_tasks_are_drawn_by_the_logarithm_of_their_size():
    # log 100 = 2 log 10 and log 100,000 = 5 log 10
    total = 7 * log(10) + 1
    expected = [(2 * log(10) + 0.5) / total, (5 * log(10) + 0.5) / total]
    assert task_probabilities([100, 100_000], 0.5).tolist() == pytest.approx(expected)
    rows = np.concatenate(epoch_batches([100, 100_000], 0.5, 16, seed=0, epoch=0))
    assert (rows < 100).mean() == pytest.approx(expected[0], abs=0.005)


@given(st.lists(st.integers(2, 40), min_size=1, max_size=4), st.integers(1, 20), st.integers(0, 99))
def test_an_epoch_draws_as_many_rows_as_there_are_and_spreads_them(sizes, batch_size, seed):
    batches = epoch_batches(sizes, 0.001, batch_size, seed, epoch=3)
    assert all(1 <= len(batch) <= batch_size for batch in batches)
    rows = np.concatenate(batches)
    assert len(rows) == sum(sizes)
    for counts in np.split(np.bincount(rows, minlength=sum(sizes)), np.cumsum(sizes)[:-1]):
        assert counts.max() - counts.min() <= 1
    assert rows.tolist() == np.concatenate(epoch_batches(sizes, 0.001, batch_size, seed, epoch=3)).tolist()


def test_the_rate_warms_up_and_then_falls():
    assert [rate_factor(step, 20) for step in (0, 1, 2, 11, 19)] == pytest.approx([1 / 3, 2 / 3, 1, 1 / 2, 1 / 18])
    assert rate_factor(0, 1) == 1
