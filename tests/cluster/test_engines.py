"""Real Ray and DeepSpeed against one plain process."""

import copy

import numpy as np
import pytest
import ray

from cluster.config import ClusterSettings
from cluster.placement import Placement, live_nodes, place
from cluster.pool import ScoringPool
from cluster.runner import on_ray
from cluster.session import ray_session
from tests.helpers import EXACT, example, largest_difference, mixed_tasks, stored_difference, untrained
from transprompt import InputError
from transprompt.claim import claimed
from transprompt.model.stored import load_model
from transprompt.pipeline import Run
from transprompt.progress import unwatched
from transprompt.training.checkpoints import Shelf
from transprompt.training.prototypes import score_in_process
from transprompt.training.runner import InProcess
from transprompt.training.sampler import epoch_batches

A_ROW_PER_RANK = EXACT.replace(batch_size=2)


@pytest.fixture(scope="module", autouse=True)
def embedded_ray():
    with ray_session(None):
        yield


@pytest.fixture(scope="module")
def one_process():
    start, examples = untrained(mixed_tasks(), A_ROW_PER_RANK)
    trained = copy.deepcopy(start)
    return start, examples, trained, InProcess().meta_train(trained, examples, A_ROW_PER_RANK, unwatched)


@pytest.fixture
def shelf(tmp_path):
    with claimed(str(tmp_path)) as claim:
        yield Shelf(claim, f"{claim.work}/meta", {})


@pytest.mark.parametrize("stage", [1, 2, 3])
def test_two_zero_workers_go_on_from_one_process_and_equal_it(one_process, stage, shelf):
    start, examples, expected, expected_scores = one_process
    batches = epoch_batches(examples.task_sizes, EXACT.sampler_smoothing, 2, EXACT.seed, epoch=0)
    assert any(len(set(examples.tasks[rows])) == 2 for rows in batches), "the ranks must meet different tasks"
    assert any(len(rows) == 1 for rows in batches), "a rank must go without a row"

    def interrupt(steps):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        InProcess().meta_train(copy.deepcopy(start), examples, A_ROW_PER_RANK, interrupt, shelf)
    model, steps = copy.deepcopy(start), []
    with on_ray(ClusterSettings(workers=2, zero_stage=stage)) as runner:
        scores = runner.meta_train(model, examples, A_ROW_PER_RANK, steps.append, shelf)
    assert largest_difference(expected, start) > 1e-3
    assert largest_difference(model, expected) < 1e-5
    np.testing.assert_allclose(scores.last, expected_scores.last, atol=1e-5)
    assert sum(steps) == 2 * len(batches)


def test_the_pools_scores_equal_those_in_process_even_after_a_restart(one_process):
    start, examples, trained, _ = one_process
    shipped = ray.put(start), ray.put(examples)
    pool = ScoringPool(*shipped, list(live_nodes()) * 2, EXACT, Placement(2, 1, on_gpus=False))
    for model in (trained, start, trained):
        scores = pool.scores(model.trainable_weights(), model.prompts)
        np.testing.assert_allclose(scores, score_in_process(model, examples, EXACT), atol=1e-5)
        assert np.ptp(scores) > 0.2
        if model is start:
            ray.kill(pool.actors[0], no_restart=False)


def test_tune_keeps_the_models_that_a_plain_loop_keeps_in_any_order(tmp_path):
    settings, rates = EXACT.replace(dropout=True), (1e-6, 3e-4)
    films, pairs, _ = mixed_tasks()
    tasks = [films, pairs, example("hotels")]
    Run(str(tmp_path), settings).meta_train(tasks[:2])
    plain = Run(str(tmp_path / "plain"), settings, rates=rates).adapt(str(tmp_path / "meta"), tasks)
    with on_ray(ClusterSettings(workers=2)) as runner:
        tuned = Run(str(tmp_path / "tune"), settings, runner, rates=rates).adapt(str(tmp_path / "meta"), tasks[::-1])
    assert tuned == plain
    for task in tasks:
        models = [load_model(tmp_path / way / task.name, "classifier")[0] for way in ("plain", "tune")]
        assert largest_difference(*models) < 1e-6
    assert {file.name for file in (tmp_path / "tune").iterdir()} == {"films", "pairs", "hotels", "metrics.json"}


@pytest.mark.parametrize("stage", [pytest.param(2, marks=pytest.mark.faults), 3])
def test_a_large_task_adapts_under_zero_in_several_passes_as_in_one_process(stage, tmp_path, capsys):
    settings, tasks = EXACT.replace(batch_size=6, epochs=3), [example("hotels")]
    Run(str(tmp_path / "plain"), settings).fit(tasks)
    with on_ray(ClusterSettings(workers=2, zero_stage=stage, zero_rows=10)) as runner:
        Run(str(tmp_path / "zero"), settings.replace(accumulation=2, activation_checkpointing=True), runner).fit(tasks)
    assert "Adapting on 2 cpu worker(s)" in capsys.readouterr().err
    assert stored_difference(tmp_path / "plain", tmp_path / "zero") < 1e-5


def test_more_workers_than_the_cluster_holds_are_refused(one_process, shelf):
    start, examples, *_ = one_process
    with (
        on_ray(ClusterSettings(workers=5000)) as runner,
        pytest.raises(InputError, match=r"Asked for 5000 worker\(s\), but the cluster can hold \d+"),
    ):
        runner.meta_train(start, examples, EXACT, unwatched, shelf)


def test_workers_go_to_gpus_where_there_are_any():
    mixed = [{"CPU": 4}, {"CPU": 16, "GPU": 2}, {"CPU": 1, "GPU": 4}]
    assert place(mixed, "auto", None) == Placement(3, 1, on_gpus=True)
    assert place(mixed, "cpu", None) == Placement(2, 8, on_gpus=False)
    assert place([{"CPU": 4}, {"CPU": 3}], "auto", 3) == Placement(3, 2, on_gpus=False)
    assert place([{"CPU": 4}], "auto", None, at_most=9) == Placement(4, 1, on_gpus=False)
    with pytest.raises(InputError, match="can hold 0: each needs a GPU"):
        place([{"CPU": 4}], "cuda", 1)
