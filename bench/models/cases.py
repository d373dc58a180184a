"""One contender's side of `generation`: a timer for each case."""

import argparse
import contextlib
import math
import os
import time
import traceback
from collections.abc import Callable
from typing import Any

import tokenizers
import torch
import transformers
from torch import Tensor

from bench.harness import weights
from bench.models.builds import PEERS, build
from bench.peers import files
from bench.tables import Row
from mixgemm.torch.decoding.replay import replay
from mixgemm.torch.decoding.streaming import TimedStreamer

Timer = Callable[[], float]

CONTEXT = 512  # On average, over the tokens that are timed.
REPLAYED_TOKENS, EAGER_TOKENS = 128, 16


class FirstSequence(TimedStreamer):
    def put(self, value: Tensor) -> None:
        super().put(value[:1])


def generating(model: Any, case: str, tokenizer: Any) -> Timer:
    """Milliseconds per token after the first, with each turned into text and printed."""
    kind, batch = case.split()
    count = EAGER_TOKENS if kind == "eager" or weights.DEVICE == "cpu" else REPLAYED_TOKENS
    length = CONTEXT - count // 2 if weights.DEVICE == "cuda" else 4
    prompt = torch.randint(model.config.vocab_size, (int(batch), length), device=model.device)

    def timer() -> float:
        streamer = FirstSequence(tokenizer)
        options = {
            "inputs": prompt,
            "attention_mask": torch.ones_like(prompt),
            "streamer": streamer,
        }
        options |= {"max_new_tokens": count, "do_sample": False}
        with open(os.devnull, "w") as sink, contextlib.redirect_stdout(sink):
            # Unlike `generate`, `replay` fails if it cannot replay.
            model.generate(**options) if kind == "eager" else replay(model, options)
        return 1e3 / (streamer.tokens_per_second or math.nan)

    return timer


def logit_error(model: Any) -> float:
    """Of replayed steps against one ordinary forward pass over the same tokens, in norm."""
    logits: list[Tensor] = []
    prompt = torch.randint(model.config.vocab_size, (1, 12), device=model.device)
    keep = [lambda _, scores: logits.append(scores) or scores]
    options = {"inputs": prompt, "attention_mask": torch.ones_like(prompt), "max_new_tokens": 5}
    tokens = replay(model, options | {"logits_processor": keep})
    expected = model(tokens[:, :-1]).logits[0, -4:].float()
    return float((torch.cat(logits[1:]) - expected).norm() / expected.norm())


def prepare(
    architecture: str, contender: str, args: argparse.Namespace
) -> tuple[dict[str, Timer], dict[str, Row]]:
    """Each case's timer, and its report: peak memory and the logits' error, or why it failed."""
    torch.set_num_threads(1)
    torch.set_grad_enabled(False)
    weights.DEVICE = "cpu" if args.rehearse else "cuda"
    if contender in PEERS:
        files.install(args.peers)
    batches = [int(case.split()[1]) for case in args.cases]
    prompts = [batch * (CONTEXT - REPLAYED_TOKENS // 2) for batch in batches]
    model = build(
        architecture, contender, [1, 2, 16, *batches, *(2 * b for b in batches), 12, *prompts]
    )
    vocabulary = {f"word{index}": index for index in range(model.config.vocab_size)}
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel(vocabulary, "word0"))
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=words)
    timers, reports = {}, {}
    for case in args.cases:
        if case.startswith("eager") and contender not in ("bf16", "w4a16"):
            continue
        report: Row = {"gpu": "CPU" if args.rehearse else torch.cuda.get_device_name()}
        reports[case] = report
        try:
            if not args.rehearse:
                torch.cuda.empty_cache()
                torch.cuda.reset_peak_memory_stats()
            started, timers[case] = time.perf_counter(), generating(model, case, tokenizer)
            timers[case]()
            report["first_call_s"] = time.perf_counter() - started
            report["peak_mb"] = round(torch.cuda.max_memory_allocated() / 1e6)
            if case == "replay 1":
                report["logit_error"] = logit_error(model)
        except Exception as failure:
            traceback.print_exc()
            report["failure"] = f"{failure!r:.300}"
    return timers, reports
