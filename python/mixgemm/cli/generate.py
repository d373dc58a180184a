"""Stream a language model's reply to a prompt, and report tokens a second.

A float model is quantized as it loads. Needs the torch extra.
"""

import argparse
import math
import sys
from typing import Any

from mixgemm.cli.options import add_format_arguments, add_input_argument


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", metavar="MODEL", help="a folder, or a Hugging Face model's name")
    add("prompt", metavar="PROMPT")
    add("--max-tokens", type=int, default=256, help="new tokens at most (default: %(default)s)")
    add("--temperature", type=float, default=0.0, help="default: 0, the likeliest token")
    add("--raw", action="store_true", help="continue the text instead of using the chat template")
    add("--device", default="auto", help="auto, cpu, cuda or cuda:N (default: %(default)s)")
    add_format_arguments(parser)
    add_input_argument(parser)


def run(args: argparse.Namespace) -> None:
    if args.max_tokens < 1:
        raise ValueError(f"--max-tokens {args.max_tokens}: use 1 or more")
    if not 0 <= args.temperature < math.inf:
        raise ValueError(f"--temperature {args.temperature}: use 0 or a positive number")
    from mixgemm.checkpoints.optional import require

    torch, transformers = require("torch", "torch"), require("transformers", "torch")
    from mixgemm.torch import from_pretrained
    from mixgemm.torch.decoding.generation import TimedStreamer, generate

    model = from_pretrained(args.model, device=args.device, **_chosen_format(args))
    tokenizer = transformers.AutoTokenizer.from_pretrained(model.name_or_path)
    prompt = _encode(tokenizer, args.prompt, args.raw)

    streamer = TimedStreamer(tokenizer)
    generate(model, torch.tensor([prompt]), streamer, args.max_tokens, args.temperature)
    first, rate = streamer.arrivals[0] - streamer.started, streamer.tokens_per_second
    report = f"{len(streamer.arrivals)} tokens on {model.device}: the first after {first:.2f} s"
    if rate is not None:
        report += f", then {rate:.1f} tokens/s"
    if model.device.type == "cuda":
        report += f"; peak memory {torch.cuda.max_memory_allocated(model.device) / 1e9:.2f} GB"
    print(report, file=sys.stderr)


def _chosen_format(args: argparse.Namespace) -> dict[str, Any]:
    """Leaves out the defaults, which a quantized checkpoint would refuse."""
    given_and_default = {
        "bits": (args.bits, 4),
        "group_size": (args.group_size, 128),
        "symmetric": (not args.asymmetric, True),
        "quantize_input": (args.quantize_input, None),
    }
    return {key: given for key, (given, default) in given_and_default.items() if given != default}


def _encode(tokenizer: Any, text: str, raw: bool) -> list[int]:
    if raw or tokenizer.chat_template is None:
        encoded = tokenizer(text)
    else:
        messages = [{"role": "user", "content": text}]
        encoded = tokenizer.apply_chat_template(messages, add_generation_prompt=True)
    if not encoded["input_ids"]:
        raise ValueError(f"the prompt {text!r} has no tokens; give some text and a tokenizer")
    return list(encoded["input_ids"])
