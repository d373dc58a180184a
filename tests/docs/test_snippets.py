"""Each page's Python and `mixgemm` commands run in order, in an empty folder.

Paths there stand in for the models that the manual names, so nothing is downloaded.
"""

import argparse
import io
import shlex
import sys

import pytest
from bench.__main__ import main as run_benchmark
from manual import PAGES, ROOT, blocks

from mixgemm import cli

torch = pytest.importorskip("torch")
tokenizers = pytest.importorskip("tokenizers")
transformers = pytest.importorskip("transformers")
pytest.importorskip("peft")

FLOAT_MODEL, QUANTIZED_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct", "path/to/model"
ONLY_PARSED = ("bench", "tune", "precompile")  # These time a GPU, or compile for minutes.


def commands(block, *program):
    """The arguments of each line of a shell block that starts with `program`."""
    if block.language == "sh":
        for line in block.code.splitlines():
            if tuple(line.split()[: len(program)]) == program:
                yield shlex.split(line, comments=True)[len(program) :]


def pages_with(wanted):
    return [page for page in PAGES if any(map(wanted, blocks(page)))]


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    sizes = {"vocab_size": 32, "hidden_size": 64, "intermediate_size": 128}
    config = transformers.LlamaConfig(**sizes, num_hidden_layers=1, num_attention_heads=2)
    torch.manual_seed(0)
    transformers.LlamaForCausalLM(config).bfloat16().save_pretrained(folder / "float")
    words = tokenizers.models.WordLevel({f"w{i}": i for i in range(config.vocab_size)}, "w0")
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizers.Tokenizer(words), chat_template="{{ messages[-1].content }}"
    )
    tokenizer.save_pretrained(folder / "float")
    assert cli.main(["quantize", str(folder / "float"), str(folder / "quantized")]) == 0
    return {FLOAT_MODEL: folder / "float", QUANTIZED_MODEL: folder / "quantized"}


@pytest.mark.parametrize(
    "page", pages_with(lambda b: b.runs and (b.language == "python" or any(commands(b, "mixgemm"))))
)
def test_snippets_run(page, models, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "stdin", io.StringIO("Hello\n"))
    for name, folder in models.items():
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).symlink_to(folder)
    names = {}
    for block in filter(lambda block: block.runs, blocks(page)):
        if block.language == "python":
            exec(compile("\n" * (block.line - 1) + block.code, ROOT / page, "exec"), names)
        for arguments in commands(block, "mixgemm"):
            assert arguments[0] in ONLY_PARSED or cli.main(arguments) == 0, arguments


class Parsed(Exception):
    """Stops a command that has accepted its arguments."""


def test_every_command_takes_its_arguments(monkeypatch):
    parse = argparse.ArgumentParser.parse_args

    def parse_and_stop(*arguments):
        parse(*arguments)
        raise Parsed

    monkeypatch.setattr(argparse.ArgumentParser, "parse_args", parse_and_stop)
    for block in (block for page in PAGES for block in blocks(page)):
        for arguments in commands(block, "mixgemm"):
            with pytest.raises(Parsed):
                cli.main(arguments)
        for arguments in filter(None, commands(block, "python", "-m", "bench")):
            monkeypatch.setattr(sys, "argv", ["bench", *arguments])
            with pytest.raises(Parsed):
                run_benchmark()
