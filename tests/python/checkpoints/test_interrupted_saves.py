"""A save is all or nothing: when it is killed, when the disk fills, and beside another save."""

import errno
import itertools
import os
import shutil
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import mixgemm as mg
from mixgemm.checkpoints.writer import CheckpointWriter

resource = pytest.importorskip("resource")  # These tests fork, so they need Unix.
pytestmark = pytest.mark.filterwarnings("ignore:.*fork", "ignore:.*the replaced model")

WEIGHTS = [
    mg.quantize(np.random.default_rng(seed).normal(size=(8, 256)), device="cpu")
    for seed in range(4)
]
STEPS = {"open", "os.mkdir", "os.rename", "os.remove", "os.rmdir", "os.chmod"}


@pytest.fixture(autouse=True)
def without_fsync(monkeypatch):
    """A kill loses nothing from the page cache, and hundreds of saves would wait for the disk."""
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)


def save(folder, seed, shards, halfway=lambda: None, overwrite=True):
    """Every file of the model tells its seed. Model 0 alone has a chat template."""
    config = {"model_type": f"model{seed}"}
    with CheckpointWriter(folder, config=config, overwrite=overwrite, shard_bytes=1) as writer:
        (writer.staging / "tokenizer.json").write_text(f"model{seed}")
        if seed == 0:
            (writer.staging / "chat_template.jinja").write_text("model0")
        for shard in range(shards):
            writer.add_weight(str(shard), WEIGHTS[seed])
        halfway()


def whole_model_in(folder):
    """The seed and the shard count of the model there, all of whose files must agree."""
    checkpoint = mg.load(folder, device="cpu")
    seed, shards = int(checkpoint.config["model_type"][-1]), len(checkpoint)
    for weight in checkpoint.values():
        assert np.array_equal(weight.dequantize(), WEIGHTS[seed].dequantize())
    assert (folder / "tokenizer.json").read_text() == f"model{seed}"
    assert (folder / "chat_template.jinja").exists() == (seed == 0)
    assert len(list(folder.glob("model*"))) == shards + (shards > 1)
    return seed, shards


def in_child(work):
    """The exit status of a fork that runs `work`: 0, 1 for an OSError, or minus a signal."""
    if child := os.fork():
        return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    status = 2
    try:
        work()
        status = 0
    except OSError:
        status = 1
    finally:
        os._exit(status)


def kill():
    os.kill(os.getpid(), signal.SIGKILL)


def fill_the_disk():
    raise OSError(errno.ENOSPC, "No space left on device")


def with_fault(fault, step, work):
    """Runs `work` in a fork, with `fault` before one of its file operations.

    Returns whether `work` has that many operations.
    """

    def run():
        steps = itertools.count()
        sys.addaudithook(lambda event, _: event in STEPS and next(steps) == step and fault())
        work()
        if next(steps) > step:
            raise OSError("the fault came, and was survived")

    status = in_child(run)
    assert status in (0, 1, -signal.SIGKILL)
    return status != 0


def hidden_files(folder):
    return list(folder.rglob(".*"))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "old_shards", "new_shards"),
    [(kill, 0, 2), (kill, 1, 2), (kill, 2, 2), (kill, 3, 1), (fill_the_disk, 2, 1)],
)
def test_a_fault_at_any_step_leaves_the_old_model_or_the_new(
    tmp_path, fault, old_shards, new_shards
):
    folder, outcomes = tmp_path / "model", set()
    save(folder, 0, max(old_shards, 1))
    for step in itertools.count():
        if not old_shards:
            shutil.rmtree(folder)
        struck = with_fault(fault, step, lambda: save(folder, 1, new_shards))
        if (folder / "model.safetensors").exists() or any(folder.glob("*.index.json")):
            # Another library, which ignores the journal, must not see a mixture either.
            visible = shutil.copytree(
                folder, tmp_path / "copy", ignore=shutil.ignore_patterns(".*")
            )
            whole_model_in(visible)
            shutil.rmtree(visible)
        outcomes.add(whole_model_in(folder) if folder.exists() else (0, 0))
        save(folder, 0, max(old_shards, 1))
        assert hidden_files(tmp_path) == []
        if not struck:
            break
    assert outcomes == {(0, old_shards), (1, new_shards)}


def test_a_kill_while_recovering_from_a_kill_loses_nothing(tmp_path):
    crashed, folder = tmp_path / "crashed", tmp_path / "model"
    for step in itertools.count():
        save(crashed, 0, 2)
        assert with_fault(kill, step, lambda: save(crashed, 1, 2))
        if not (crashed / "config.json").exists():
            break
    for step in itertools.count():
        shutil.copytree(crashed, folder)
        struck = with_fault(kill, step, lambda: mg.load(folder, device="cpu"))
        assert whole_model_in(folder) == (0, 2)
        shutil.rmtree(folder)
        if not struck:
            break

    (crashed / ".mixgemm.lock").unlink()
    (crashed / ".mixgemm.lock").mkdir()  # Even root cannot take this lock.
    with pytest.raises(OSError, match=r"interrupted.*to finish it, load the folder again"):
        mg.load(crashed, device="cpu")


def test_a_single_file_survives_a_kill_at_any_step(tmp_path):
    file, seen = tmp_path / "m.safetensors", set()
    for step in itertools.count():
        mg.save(file, {"old": WEIGHTS[0]}, overwrite=True)
        assert list(tmp_path.iterdir()) == [file]
        struck = with_fault(kill, step, lambda: mg.save(file, {"new": WEIGHTS[1]}, overwrite=True))
        seen.add(tuple(mg.load(file, device="cpu")))
        if not struck:
            break
    assert seen == {("old",), ("new",)}


def test_a_write_that_runs_out_of_room_leaves_nothing_behind(tmp_path):
    def save_with_little_room():
        resource.setrlimit(resource.RLIMIT_FSIZE, (500, 500))
        save(tmp_path, 1, 2)

    save(tmp_path, 0, 1)
    assert in_child(save_with_little_room) == 1
    assert hidden_files(tmp_path) == []
    assert whole_model_in(tmp_path) == (0, 1)


@pytest.mark.parametrize("overwrite", [True, False])
def test_saves_that_run_at_once_leave_one_whole_model(tmp_path, overwrite):
    for attempt in range(5):
        folder, barrier = tmp_path / str(attempt), threading.Barrier(4, timeout=60)
        if attempt % 2:
            folder.mkdir()
        with ThreadPoolExecutor(4) as pool:
            saves = [pool.submit(save, folder, i, i + 1, barrier.wait, overwrite) for i in range(4)]
        errors = [type(done.exception()) for done in saves if done.exception()]
        assert errors == ([] if overwrite else [FileExistsError] * 3)
        seed, shards = whole_model_in(folder)
        assert shards == seed + 1
        assert saves[seed].exception() is None
    assert hidden_files(tmp_path) == []
