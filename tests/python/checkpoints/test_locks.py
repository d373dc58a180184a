"""A lock excludes others, although each holder deletes its file."""

import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import pytest

from mixgemm.checkpoints.locks import locked

unix_only = pytest.mark.skipif(os.name != "posix", reason="Windows cannot delete an open file")


def test_threads_take_turns_and_leave_no_file(tmp_path):
    def add_one(_):
        with locked(tmp_path / "lock"):
            (tmp_path / "count").write_text(str(int((tmp_path / "count").read_text()) + 1))

    (tmp_path / "count").write_text("0")
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(add_one, range(300)))
    assert [file.read_text() for file in tmp_path.iterdir()] == ["300"]


def assert_held(file):
    with pytest.raises(TimeoutError), locked(file, timeout=0):
        pass


@unix_only
def test_the_file_may_vanish_just_before_it_is_opened(tmp_path, monkeypatch):
    file, deletions, os_open = tmp_path / "lock", [], os.open

    def delete_then_open(path, *args, **kwargs):
        if Path(path).name == file.name and not deletions:
            file.unlink()
            deletions.append(file)
        return os_open(path, *args, **kwargs)

    monkeypatch.setattr(os, "open", delete_then_open)
    with locked(file):
        assert deletions
        assert_held(file)


@unix_only
def test_releasing_does_not_delete_the_next_holders_file(tmp_path, monkeypatch):
    file = tmp_path / "lock"

    def delete_then_lock(path):
        monkeypatch.undo()
        path.unlink()
        next_holder.enter_context(locked(file, timeout=0))

    with ExitStack() as next_holder:
        with locked(file):
            monkeypatch.setattr(Path, "unlink", delete_then_lock)
        assert_held(file)
