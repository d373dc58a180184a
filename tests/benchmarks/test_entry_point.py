"""Every benchmark imports and describes itself, though most need a GPU to go further."""

import importlib
import pkgutil
import sys

import bench
import pytest
from bench.__main__ import MODULES, main

pytest.importorskip("torch")


def run(monkeypatch, *arguments):
    monkeypatch.setattr(sys, "argv", ["bench", *arguments])
    main()


def test_every_module_imports_and_every_runnable_one_has_a_command():
    names = [module.name for module in pkgutil.walk_packages(bench.__path__, "bench.")]
    # The rest of bench.serving runs inside vLLM.
    modules = [importlib.import_module(n) for n in names if not n.startswith("bench.serving.")]
    runnable = {
        module.__name__.removeprefix("bench.")
        for module in modules
        for function in (getattr(module, "main", None), getattr(module, "plan", None))
        if function and function.__module__ == module.__name__
    }
    assert runnable ^ set(MODULES.values()) == {"__main__", "serving.__main__"}


@pytest.mark.parametrize("command", MODULES)
def test_help(command, monkeypatch, capsys):
    with pytest.raises(SystemExit) as exit:
        run(monkeypatch, command, "--help")
    assert exit.value.code == 0
    assert "--help" in capsys.readouterr().out


def test_a_missing_or_unknown_command_lists_them_all(monkeypatch, capsys):
    run(monkeypatch)
    listing = capsys.readouterr().out
    assert all(f"\n  {command} " in listing for command in MODULES)
    with pytest.raises(SystemExit, match=r"(?s)no command 'gird'.*\n  grid "):
        run(monkeypatch, "gird")
