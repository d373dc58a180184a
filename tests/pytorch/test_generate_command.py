import io
import re

import pytest
import torch
from tiny_models import dequantized, dtype_on, tiny_model, word_tokenizer

from mixgemm.cli import main

FORMAT = ["--bits", "8", "--group-size", "channel"]
MARKS = "{'system': 'w01', 'user': 'w02', 'assistant': 'w03'}"
TEMPLATE = (
    f"{{% for m in messages %}}{{{{ {MARKS}[m.role] }}}} {{{{ m.content }}}} {{% endfor %}}w03"
)


def reply_of(model, prompt, count):
    reference = dequantized(model, bits=8, group_size=None)
    return reference.generate(torch.tensor([prompt]), max_new_tokens=count)[
        0, len(prompt) :
    ].tolist()


def words(tokens):
    return " ".join(f"w{token:02}" for token in tokens)


def save(model, folder, chat_template=None):
    word_tokenizer(chat_template=chat_template).save_pretrained(folder)
    model.save_pretrained(folder)
    return str(folder)


def test_streams_up_to_the_end_token(device, tmp_path, capsys):
    model = tiny_model("llama").to(dtype_on(device))
    reply = reply_of(model, [5, 9, 2], 4)
    model.generation_config.eos_token_id = reply[-1]
    reply = reply[: reply.index(reply[-1]) + 1]
    assert (
        main(["generate", save(model, tmp_path), "w05 w09 w02", *FORMAT, "--device", device]) == 0
    )
    out, err = capsys.readouterr()
    assert out.strip() == words(reply)
    assert re.search(rf"{len(reply)} tokens on {device}.* then [\d.]+ tokens/s", err)


def test_follows_the_models_window_and_generation_config(tmp_path, capsys):
    model = tiny_model("llama", sliding_window=3)
    plain = reply_of(model, [5, 9, 2], 8)
    model.generation_config.update(no_repeat_ngram_size=1, suppress_tokens=plain[:1])
    arguments = [save(model, tmp_path), "w05 w09 w02", "--max-tokens", "8", "--device", "cpu"]
    assert main(["generate", *arguments, *FORMAT]) == 0
    assert words(plain) != capsys.readouterr().out.strip() == words(reply_of(model, [5, 9, 2], 8))


@pytest.mark.parametrize(("start", "lines"), [([], "w40\n\nw50\n"), (["w40", "--chat"], "w50")])
def test_a_chat_remembers_its_turns(start, lines, tmp_path, capsys, monkeypatch):
    model = tiny_model("qwen3")
    first = reply_of(model, [1, 30, 2, 40, 3], 3)
    second = reply_of(model, [1, 30, 2, 40, 3, *first, 2, 50, 3], 3)
    monkeypatch.setattr("sys.stdin", io.StringIO(lines))
    options = ["--system", "w30", "--max-tokens", "3", "--device", "cpu", *FORMAT]
    assert main(["generate", save(model, tmp_path, TEMPLATE), *start, *options]) == 0
    assert capsys.readouterr().out.splitlines() == [words(first), words(second)]


def test_options_may_stand_before_the_prompt(tmp_path, capsys):
    model = tiny_model("llama")
    options = ["--temperature", "2", "--top-k", "1", "--max-tokens", "3", "--device", "cpu"]
    assert main(["generate", save(model, tmp_path), *options, *FORMAT, "w05"]) == 0
    assert capsys.readouterr().out.strip() == words(reply_of(model, [5], 3))


def test_a_chat_needs_a_template(tmp_path, capsys):
    assert main(["generate", save(tiny_model(), tmp_path), "--device", "cpu"]) == 1
    assert "no chat template" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--max-tokens", "0"], "1 or more"),
        (["--temperature", "nan"], "positive"),
        (["--top-p", "0.5"], "--temperature too"),
        (["--top-p", "2", "--temperature", "1"], "up to 1"),
        (["--raw", "--chat"], "one PROMPT"),
        ([], "no such"),
    ],
)
def test_fails_in_one_line(arguments, message, tmp_path, capsys):
    assert main(["generate", str(tmp_path / "absent"), "hello", *arguments]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line


def test_stops_at_the_end_of_a_table_of_positions(tmp_path, capsys):
    folder = save(tiny_model("gpt2", max_position_embeddings=6), tmp_path)
    assert main(["generate", folder, "w05 w09", "--device", "cpu"]) == 0
    assert len(capsys.readouterr().out.split()) == 4
    assert main(["generate", folder, "w05 " * 6, "--device", "cpu"]) == 1
    assert "6 tokens; the model's context is 6" in capsys.readouterr().err


def test_reads_a_branch_with_its_own_tokenizer(tmp_path, capsys):
    model, repository = tiny_model("llama"), tmp_path / "models--someone--model"
    save(model, repository / "snapshots" / ("a" * 40))
    (repository / "refs").mkdir()
    (repository / "refs/other").write_text("a" * 40)
    hub = ["--revision", "other", "--cache-dir", str(tmp_path), "--local-files-only"]
    options = ["--max-tokens", "3", "--device", "cpu", *FORMAT, *hub]
    assert main(["generate", "someone/model", "w05", *options]) == 0
    assert capsys.readouterr().out.strip() == words(reply_of(model, [5], 3))


def test_a_bad_field_of_the_config_is_named(tmp_path, capsys):
    folder, config = save(tiny_model("llama"), tmp_path), tmp_path / "config.json"
    config.write_text(config.read_text().replace('"hidden_size": 64', '"hidden_size": "64"'))
    assert main(["generate", folder, "w05", "--device", "cpu"]) == 1
    assert "hidden_size" in capsys.readouterr().err
