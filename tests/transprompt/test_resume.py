"""Runs that are cut short and started again, against unbroken ones."""

import os
import signal
from itertools import count

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from tests.helpers import EXACT, example, largest_difference, mixed_tasks, random_network, stored_difference, untrained
from transprompt import InputError, storage
from transprompt.claim import claimed
from transprompt.interrupts import uninterrupted
from transprompt.pipeline import Run
from transprompt.progress import unwatched
from transprompt.training import checkpoints
from transprompt.training.engine import TorchEngine
from transprompt.training.replay import ReplayEngine
from transprompt.training.runner import InProcess

SETTINGS = EXACT.replace(dropout=True, batch_size=8)
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU"))]


class Killed(BaseException):
    """Unlike Ctrl-C, it leaves no time to save."""


@pytest.fixture
def steps(monkeypatch):
    """Counts the steps taken, and calls `steps.after` with the count."""

    class Steps:
        taken = 0
        after = staticmethod(unwatched)

    def counted(take):
        def wrapper(self, *arguments):
            loss = take(self, *arguments)
            if type(self).take is wrapper:
                Steps.taken += 1
                Steps.after(Steps.taken)
            return loss

        return wrapper

    for engine in (TorchEngine, ReplayEngine):
        monkeypatch.setattr(engine, "take", counted(engine.take))
    return Steps


def press_ctrl_c_every(period):
    return lambda taken: taken % period or os.kill(os.getpid(), signal.SIGINT)


def until_done(work, interruption):
    for restarts in count():
        try:
            return work(), restarts
        except interruption:
            assert restarts < 40


@pytest.mark.parametrize("device", DEVICES)
def test_a_fit_that_is_interrupted_again_and_again_repeats_no_step_and_ends_the_same(tmp_path, steps, device):
    films, pairs, _ = mixed_tasks()

    def fit(out):
        return Run(str(tmp_path / out), SETTINGS.replace(device=device), rates=(1e-6, 3e-4)).fit([films], [pairs])

    expected, unbroken_steps = fit("unbroken"), steps.taken
    steps.taken, steps.after = 0, press_ctrl_c_every(7)
    report, restarts = until_done(lambda: fit("broken"), KeyboardInterrupt)
    assert (steps.taken, restarts) == (unbroken_steps, unbroken_steps // 7)
    assert report == expected
    assert stored_difference(tmp_path / "unbroken", tmp_path / "broken") <= (0 if device == "cpu" else 1e-5)
    assert storage.children(tmp_path / "broken") == ["films", "meta", "metrics.json", "pairs"]


def test_cross_validation_resumes(tmp_path, steps):
    def fit(out):
        return Run(str(tmp_path / out), SETTINGS).fit([example("films")], folds=3)

    expected, unbroken_steps = fit("unbroken"), steps.taken
    steps.taken, steps.after = 0, press_ctrl_c_every(3)
    assert until_done(lambda: fit("broken"), KeyboardInterrupt)[0] == expected
    assert steps.taken == unbroken_steps


def test_a_run_killed_at_any_write_ends_the_same(tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoints, "_SHARE_OF_TIME", 1e9)
    settings = SETTINGS.replace(epochs=1)

    def fit(out):
        return Run(str(tmp_path / out), settings, rates=(1e-6, 3e-4)).fit([example("films")], [example("hotels")])

    fit("unbroken")
    write_json, writes = storage.write_json, count()

    def dying(location, value):
        # Each manifest's files are in place, and every third is never named.
        if str(location).endswith(storage.MANIFEST) and next(writes) % 3 == 2:
            raise Killed
        write_json(location, value)

    monkeypatch.setattr(storage, "write_json", dying)
    assert until_done(lambda: fit("broken"), Killed)[1] > 5
    assert stored_difference(tmp_path / "unbroken", tmp_path / "broken") == 0


@pytest.fixture
def unfinished(tmp_path, steps):
    steps.after = press_ctrl_c_every(3)
    with pytest.raises(KeyboardInterrupt):
        Run(str(tmp_path), SETTINGS).meta_train([example("films")])
    steps.after = unwatched
    return tmp_path / ".unfinished/meta"


def test_unfinished_work_from_other_settings_or_data_is_named_and_kept(tmp_path, unfinished, steps):
    with pytest.raises(InputError, match=r"unfinished work on meta that differs in seed \(0, now 1\)"):
        Run(str(tmp_path), SETTINGS.replace(seed=1)).meta_train([example("films")])
    with pytest.raises(InputError, match="differs in the data of films"):
        Run(str(tmp_path), SETTINGS).meta_train([example("films", shots=4)])
    assert storage.read_manifest(unfinished)["step"] == 3
    Run(str(tmp_path), SETTINGS.replace(seed=1), overwrite=True).meta_train([example("films")])
    assert steps.taken == 3 + 4


def test_a_damaged_checkpoint_is_named(tmp_path, unfinished):
    [file] = unfinished.glob("*/moments.safetensors")
    file.write_bytes(file.read_bytes()[:-1] + b"!")
    with pytest.raises(InputError, match=r"checkpoint in .*moments\.safetensors is missing or has changed"):
        Run(str(tmp_path), SETTINGS).meta_train([example("films")])


def test_weights_that_are_not_finite_never_replace_a_checkpoint(tmp_path, unfinished, monkeypatch):
    monkeypatch.setattr(checkpoints, "_SHARE_OF_TIME", 1e9)
    take = TorchEngine.take
    monkeypatch.setattr(TorchEngine, "take", lambda self, parts, rate_factor: take(self, parts, float("inf")))
    with pytest.raises(InputError, match="not finite at step 4"):
        Run(str(tmp_path), SETTINGS).meta_train([example("films")])
    assert storage.read_manifest(unfinished)["step"] == 3


@given(step_seconds=st.floats(0.01, 5), save_seconds=st.floats(0.001, 1))
def test_saves_take_about_four_percent_of_the_time(step_seconds, save_seconds):
    clock, saves = [0.0], []
    pace = checkpoints.Pace(save_seconds, lambda: clock[0])
    while clock[0] < 300:
        clock[0] += step_seconds
        if pace.is_due():
            with pace.timing():
                clock[0] += save_seconds
            saves.append(clock[0])
    assert (len(saves) - 1) * save_seconds <= 0.04 * clock[0]
    assert max(later - earlier for earlier, later in zip([0, *saves], saves, strict=False)) <= (
        26 * save_seconds + 2 * step_seconds
    )


def test_a_live_run_keeps_its_folder_and_a_finished_one_frees_it(tmp_path):
    with claimed(str(tmp_path)), pytest.raises(InputError, match="Another run is writing to"):
        Run(str(tmp_path / "."), SETTINGS).meta_train([example("films")])
    Run(str(tmp_path), SETTINGS).meta_train([example("films")])
    assert storage.children(tmp_path) == ["meta"]


def test_a_run_yields_to_a_newer_one_from_another_machine(tmp_path, steps):
    steps.after = lambda taken: storage.write_json(tmp_path / ".unfinished/.owner", "the newer run")
    with pytest.raises(InputError, match="A newer run has taken over"):
        Run(str(tmp_path), SETTINGS).meta_train([example("films")])
    assert storage.manifests_under(str(tmp_path)) == []
    assert storage.read_json(tmp_path / ".unfinished/.owner") == "the newer run"


def test_a_signal_waits_for_the_step_and_a_second_does_not():
    reached = []
    with pytest.raises(KeyboardInterrupt), uninterrupted():
        signal.raise_signal(signal.SIGINT)
        reached.append("the end")
    with pytest.raises(SystemExit), uninterrupted():
        signal.raise_signal(signal.SIGINT)
        signal.raise_signal(signal.SIGINT)
        reached.append("too far")
    assert reached == ["the end"]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("architecture", ["bert", "mpnet", "distilbert", "deberta-v2"])
def test_saving_memory_changes_no_weight(architecture, device):
    def trained(**changes):
        settings = EXACT.replace(device=device, **changes)
        model, examples = untrained(mixed_tasks(), settings, random_network(architecture, initializer_range=0.05))
        runs = []
        layer = next(part for part in model.backbone.modules() if getattr(part, "out_features", 0) == 48)
        layer.register_forward_pre_hook(lambda *_: runs.append(1))
        InProcess().meta_train(model, examples, settings, unwatched)
        return model, len(runs)

    (plain, _), (split, runs) = trained(), trained(accumulation=3)
    recomputed, more_runs = trained(accumulation=3, activation_checkpointing=True)
    assert more_runs == runs + 3 * 4
    assert max(largest_difference(plain, split), largest_difference(plain, recomputed)) < 1e-5
