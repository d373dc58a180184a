"""What quantizing does to a real model, SmolLM2-135M-Instruct.

The text is chapters I to IV of Lewis Carroll's "Alice's Adventures in Wonderland" (public domain),
from the Canterbury Corpus's alice29.txt, with each paragraph on one line.
"""

import argparse
import copy
import json
import math
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import torch
import transformers
from torch import Tensor
from tqdm import tqdm

from bench.harness.layers import FLOAT_FORMATS, FORMATS, Format
from bench.tables import EXCERPT_LOGITS, LOGITS, PERPLEXITY, RESULTS, Row
from mixgemm import cli
from mixgemm.torch import from_pretrained, quantize_model, save_pretrained
from mixgemm.torch.decoding.replay import replay
from mixgemm.torch.linear import torch_device
from mixgemm.torch.state import saved_contents

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TEXT = Path(__file__).with_name("quality_text.txt")
WINDOWS, WINDOW_TOKENS = 4, 2048
CHECKED_TOKENS = 256
EXCERPT_BLOCKS = {"w4a16": 3, "w8a16": 2}
VARIANTS = {
    "w4a16 g64": Format(4, 64),
    "w4a16 g32": Format(4, 32),
    "w8a8 block128": Format(8, None, "int8_block128"),
    "w4a8 block128": Format(4, 128, "int8_block128"),
}
METHODS = ("w4a16 / clipped", "w4a16 g64 / clipped", "w4a16 g64 / asymmetric", "gptq")
WIDTHS = {f"w{bits}a16": Format(bits, 128) for bits in (6, 5, 3, 2)}
FLOAT_WEIGHTS = ("fp8", "fp8 / fp8_row", "fp8_block", "nvfp4", "mxfp4")
GGUF_MIXES = ("Q4_K_M", "Q4_0")
NAMES = ("bf16", *FORMATS, *VARIANTS, *METHODS, *WIDTHS, *FLOAT_WEIGHTS, *GGUF_MIXES)


def float_model() -> Any:
    return transformers.AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.bfloat16)


def text_tokens(count: int) -> Tensor:
    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
    return torch.tensor(tokenizer(TEXT.read_text(), truncation=True, max_length=count).input_ids)


def device_name(model: Any) -> str:
    return "CPU" if model.device.type == "cpu" else torch.cuda.get_device_name(model.device)


def perplexity(args: argparse.Namespace) -> None:
    windows = text_tokens(WINDOWS * WINDOW_TOKENS).view(WINDOWS, 1, WINDOW_TOKENS)
    rows = []
    for name in tqdm(args.formats):
        if (name == "gptq" and not args.calibrated) or (name in GGUF_MIXES and not args.gguf):
            continue
        model, options = model_in(name, args.calibrated, args.gguf)
        model.to(torch_device("auto"))
        losses = [model(window, labels=window).loss.item() for window in windows.to(model.device)]
        row = {"gpu": device_name(model), "format": name, "tokens": windows.numel(), **options}
        rows.append(row | {"perplexity": math.exp(sum(losses) / WINDOWS)})
    with tempfile.TemporaryDirectory() as folder:
        PERPLEXITY.write(Path(folder), rows)
        PERPLEXITY.merge(Path(folder), args.out)
    print(PERPLEXITY.path(args.out).read_text())


def model_in(name: str, calibrated: Path | None, gguf: Path | None) -> tuple[Any, Row]:
    """The model in one of `NAMES`, and the options of its format."""
    if name == "bf16":
        return float_model(), {}
    if name == "gptq":
        model = from_pretrained(str(calibrated))
        weight = model.model.layers[0].mlp.down_proj.weight
        return model, {"bits": weight.bits, "group_size": weight.group_size}
    if name in GGUF_MIXES:
        with tempfile.NamedTemporaryFile(suffix=".gguf") as file:
            subprocess.run(["llama-quantize", str(gguf), file.name, name], check=True)
            return from_pretrained(file.name), {}
    format, _, method = name.partition(" / ")
    if name in FLOAT_WEIGHTS:
        inputs: Any = {"quantize_input": method or None}
        return from_pretrained(MODEL, format=format, **inputs), inputs
    options = (FORMATS | VARIANTS | WIDTHS)[format]._asdict()
    if method != "clipped":
        return from_pretrained(MODEL, symmetric=method != "asymmetric", **options), options
    with tempfile.TemporaryDirectory() as folder:
        command = ["quantize", MODEL, f"{folder}/out", "--group-size", str(options["group_size"])]
        if cli.main([*command, "--search-clipping"]):
            raise SystemExit(1)
        return from_pretrained(f"{folder}/out"), options


def with_dequantized_weights(model: Any, dtype: torch.dtype) -> Any:
    weights, tensors = saved_contents(model.state_dict())
    values = {f"{name}.weight": torch.from_numpy(w.dequantize()) for name, w in weights.items()}
    config = copy.deepcopy(model.config)
    del config.quantization_config
    plain = transformers.AutoModelForCausalLM.from_config(config, dtype=dtype)
    plain.load_state_dict(tensors | values)
    return plain.eval()


def compare_logits(model: Any, tokens: Tensor) -> Row:
    """Of transformers' forward pass, and of the decode step for the last token."""
    expected = with_dequantized_weights(model, torch.float32)(tokens).logits

    def error(logits: Tensor, reference: Tensor = expected) -> float:
        return float((logits.cpu().float() - reference).norm() / reference.norm())

    tokens = tokens.to(model.device)
    seen: list[Tensor] = []

    def follow_the_text(_: Tensor, scores: Tensor) -> Tensor:
        seen.append(scores)
        return torch.nn.functional.one_hot(tokens[:, -1], scores.shape[-1]).float()

    options = {"max_new_tokens": 2, "logits_processor": [follow_the_text], "eos_token_id": None}
    prompt = tokens[:, :-1]  # Without a mask, `generate` hides whatever equals the padding's id.
    replay(model, {"inputs": prompt, "attention_mask": torch.ones_like(prompt), **options})
    rounded = with_dequantized_weights(model, model.dtype).to(model.device)
    row: Row = {
        "error": error(model(tokens).logits),
        "step_error": error(seen[-1], expected[:, -1]),
        "float_error": error(rounded(tokens).logits),
    }
    if not max(row["error"], row["step_error"]) <= max(3 * row["float_error"], 1e-4):
        row["failure"] = "further from float32 than rounding explains"
    return row


def logits(args: argparse.Namespace) -> None:
    table = EXCERPT_LOGITS if args.excerpt else LOGITS
    if args.excerpt:
        tokens = torch.tensor(json.loads((args.excerpt / "tokens.json").read_text()))
    else:
        tokens = text_tokens(CHECKED_TOKENS)
    table.write(args.out)
    for name in FLOAT_FORMATS:
        for dtype in ("bfloat16", "float32" if torch_device("auto").type == "cpu" else "float16"):
            if args.excerpt:
                model = from_pretrained(args.excerpt / name, dtype=dtype)
            else:
                model = from_pretrained(MODEL, dtype=dtype, **FORMATS[name]._asdict())
            row = {"gpu": device_name(model), "format": name, "dtype": dtype}
            row["blocks"] = model.config.num_hidden_layers
            table.append(args.out, [row | compare_logits(model, tokens[None])])
    print(table.path(args.out).read_text())
    if any(row["failure"] for row in table.read(args.out)):
        raise SystemExit("the logits do not match")


def excerpt(args: argparse.Namespace) -> None:
    used, tokens = text_tokens(CHECKED_TOKENS).unique(return_inverse=True)
    for name, blocks in EXCERPT_BLOCKS.items():
        model = float_model()
        del model.model.layers[blocks:]
        embeddings = torch.nn.Parameter(model.model.embed_tokens.weight[used])
        model.lm_head.weight = model.model.embed_tokens.weight = embeddings
        model.config.update({"num_hidden_layers": blocks, "vocab_size": len(used)})
        quantize_model(model, **FORMATS[name]._asdict())
        save_pretrained(model, args.folder / name, overwrite=True)
    (args.folder / "tokens.json").write_text(json.dumps(tokens.tolist()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(required=True)
    for run, summary in (
        (perplexity, "each format's perplexity"),
        (logits, "logits against the float model given the dequantized weights"),
        (excerpt, "save the first blocks, 13 MB, for a machine that cannot download the model"),
    ):
        command = commands.add_parser(run.__name__, help=summary)
        command.set_defaults(run=run)
        if run is excerpt:
            command.add_argument("folder", type=Path)
        else:
            command.add_argument("--out", type=Path, default=RESULTS)
        if run is perplexity:
            command.add_argument("--formats", nargs="+", choices=NAMES, default=NAMES)
            command.add_argument("--calibrated", type=Path, help="examples/calibrate.py's folder")
            command.add_argument("--gguf", type=Path, help="the file that `gguf` wrote")
        if run is logits:
            command.add_argument("--excerpt", type=Path, help="the folder that `excerpt` wrote")
    args = parser.parse_args()
    with torch.no_grad():
        args.run(args)
