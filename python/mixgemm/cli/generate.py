"""Stream a language model's reply to a prompt, or chat with it, and report tokens per second.

A float model is quantized as it loads. Needs the torch extra.
"""

import argparse
import math
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from mixgemm.cli.options import add_format_arguments, add_input_argument, scheme_of
from mixgemm.cli.sources import add_source_arguments, location_of
from mixgemm.weights.schemes import DEFAULT_BITS, DEFAULT_GROUP_SIZE


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add_source_arguments(parser, "MODEL")
    # With nargs="?", argparse would refuse a prompt that comes after an option.
    add("prompt", metavar="[PROMPT]", help="leave it out to chat").required = False
    add("--chat", action="store_true", help="after PROMPT, go on with a message per line of input")
    add("--system", metavar="TEXT", help="a system message")
    add("--max-tokens", type=int, default=256, help="new tokens at most (default: %(default)s)")
    add("--temperature", type=float, default=0.0, help="default: 0, the likeliest token")
    add("--top-k", type=int, metavar="K", help="sample among the K likeliest tokens; 0 for all")
    add("--top-p", type=float, metavar="P", help="sample among the likeliest that add up to P")
    add("--raw", action="store_true", help="continue the text instead of using the chat template")
    add("--device", default="auto", help="auto, cpu, cuda or cuda:N (default: %(default)s)")
    add_format_arguments(parser)
    add_input_argument(parser)


def run(args: argparse.Namespace) -> None:
    is_chat = args.chat or args.prompt is None
    _check(args, is_chat)
    from mixgemm.checkpoints.optional import require

    require("torch", "torch")
    require("transformers", "torch")
    model = _model(args)
    tokenizer = _tokenizer(model.name_or_path, location_of(args))
    if tokenizer.chat_template is None and (is_chat or args.system):
        raise ValueError(f"{args.source} has no chat template; give a PROMPT for it to continue")
    history = [{"role": "system", "content": args.system}] if args.system else []
    for text in _messages(args.prompt, is_chat):
        history.append({"role": "user", "content": text})
        if args.raw or tokenizer.chat_template is None:
            encoded = tokenizer(text)
        else:
            encoded = tokenizer.apply_chat_template(history, add_generation_prompt=True)
        if not encoded["input_ids"]:
            raise ValueError(f"the prompt {text!r} has no tokens; give some text and a tokenizer")
        reply = _reply(model, tokenizer, encoded["input_ids"], args)
        history.append({"role": "assistant", "content": reply})


def _check(args: argparse.Namespace, is_chat: bool) -> None:
    scheme_of(args)
    if args.max_tokens < 1:
        raise ValueError(f"--max-tokens {args.max_tokens}: use 1 or more")
    if not 0 <= args.temperature < math.inf:
        raise ValueError(f"--temperature {args.temperature}: use 0 or a positive number")
    if args.top_k is not None and args.top_k < 0:
        raise ValueError(f"--top-k {args.top_k}: use 0 or more")
    if args.top_p is not None and not 0 < args.top_p <= 1:
        raise ValueError(f"--top-p {args.top_p}: use a number above 0, up to 1")
    if not args.temperature and (args.top_k, args.top_p) != (None, None):
        raise ValueError("--top-k and --top-p apply to sampling; give a --temperature too")
    if args.raw and (is_chat or args.system):
        raise ValueError("--raw continues one PROMPT, with no --chat or --system")


def _chosen_format(args: argparse.Namespace) -> dict[str, Any]:
    """Leaves out the defaults, which a quantized checkpoint would refuse."""
    given_and_default = {
        "bits": (args.bits, DEFAULT_BITS),
        "group_size": (args.group_size, DEFAULT_GROUP_SIZE),
        "symmetric": (not args.asymmetric, True),
        "format": (args.format, None),
        "quantize_input": (args.quantize_input, None),
    }
    return {key: given for key, (given, default) in given_and_default.items() if given != default}


def _model(args: argparse.Namespace) -> Any:
    from huggingface_hub.errors import StrictDataclassError

    from mixgemm.torch import from_pretrained

    options = location_of(args) | _chosen_format(args)
    try:
        return from_pretrained(args.source, device=args.device, **options)
    except (StrictDataclassError, KeyError) as error:  # As for a field of the wrong type or value.
        raise ValueError(f"{args.source}: transformers rejects the config: {error}") from error


def _tokenizer(source: str, location: dict[str, Any]) -> Any:
    """`source` is the model's own name: a GGUF file, its very folder, or a repository."""
    from transformers import AutoTokenizer

    from mixgemm.torch.gguf.model import read_tokenizer

    if Path(source).is_file():
        return read_tokenizer(Path(source))
    location.pop("filename", None)
    return AutoTokenizer.from_pretrained(source, **({} if Path(source).is_dir() else location))


def _token_limit(config: Any, prompt_length: int, wanted: int) -> int:
    """A model that looks up its positions in a table fails past the table's end."""
    context = getattr(config, "max_position_embeddings", None)
    if not context or context < 0 or hasattr(config, "rope_parameters"):
        return wanted
    if prompt_length >= context:
        raise ValueError(f"the prompt has {prompt_length} tokens; the model's context is {context}")
    return int(min(wanted, context - prompt_length))


def _messages(first: str | None, is_chat: bool) -> Iterator[str]:
    """A chat ends with its input, as after Ctrl-D."""
    if first is not None:
        yield first
    while is_chat:
        try:
            line = input("> " if sys.stdin.isatty() else "")
        except EOFError:
            return
        if line.strip():
            yield line.strip()


def _reply(model: Any, tokenizer: Any, prompt: list[int], args: argparse.Namespace) -> str:
    """Prints the reply as it forms, and then its speed."""
    import torch

    from mixgemm.torch import generate
    from mixgemm.torch.decoding.streaming import TimedStreamer

    sampling = {"temperature": args.temperature or None, "top_k": args.top_k, "top_p": args.top_p}
    tokens, streamer = torch.tensor([prompt], device=model.device), TimedStreamer(tokenizer)
    generate(
        model,
        tokens,
        attention_mask=torch.ones_like(tokens),
        max_new_tokens=_token_limit(model.config, len(prompt), args.max_tokens),
        do_sample=bool(args.temperature),
        num_beams=1,  # A beam search cannot stream.
        streamer=streamer,
        tokenizer=tokenizer,
        **{name: value for name, value in sampling.items() if value is not None},
    )
    first, rate = streamer.arrivals[0] - streamer.started, streamer.tokens_per_second
    report = f"{len(streamer.arrivals)} tokens on {model.device}: the first after {first:.2f} s"
    if rate is not None:
        report += f", then {rate:.1f} tokens/s"
    if model.device.type == "cuda":
        report += f"; peak memory {torch.cuda.max_memory_allocated(model.device) / 1e9:.2f} GB"
    print(report, file=sys.stderr)
    return str(tokenizer.decode(streamer.tokens, skip_special_tokens=True))
