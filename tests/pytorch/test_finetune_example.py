import re
import runpy
from pathlib import Path

from tiny_models import tiny_model, word_tokenizer

EXAMPLE = Path(__file__).parents[2] / "examples" / "finetune.py"


def test_the_loss_falls_and_stays_down_once_merged(tmp_path, capsys):
    tiny_model("llama").save_pretrained(tmp_path)
    word_tokenizer(chat_template="w01 w02", eos_token="w03").save_pretrained(tmp_path)
    arguments = ["--model", str(tmp_path), "--seconds", "1", "--out", str(tmp_path / "adapter")]
    runpy.run_path(str(EXAMPLE))["main"](arguments)
    before, after, merged = map(float, re.findall(r"loss.*: ([\d.]+)", capsys.readouterr().out))
    assert max(after, merged) < before
    assert (tmp_path / "adapter" / "adapter_model.safetensors").is_file()
