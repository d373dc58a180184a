"""One contender's side of bench.model: its model, and a timer for each case."""

import argparse
import contextlib
import math
import os
import time
import traceback
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import tokenizers
import torch
import transformers
from torch import Tensor, nn

import mixgemm as mg
from bench import weights
from bench.layers import FORMATS, Shape
from bench.peers import files, kernels
from bench.tables import Row
from mixgemm.torch import QuantLinear
from mixgemm.torch.blocks import fuse_block
from mixgemm.torch.decoding.decoder import Decoder
from mixgemm.torch.decoding.generation import TimedStreamer, generate

Timer = Callable[[], float]


class Sizes(NamedTuple):
    hidden_size: int
    intermediate_size: int
    num_hidden_layers: int
    num_attention_heads: int
    num_key_value_heads: int
    vocab_size: int


QWEN = Sizes(1536, 8960, 28, 12, 2, 151_936)
TINY = Sizes(128, 256, 2, 4, 2, 512)
CONTEXT = 512  # on average, over the steps that are timed
STEPS = 16
GENERATED = 128
PROMPT = 2048
PEERS = ("marlin", "humming", "humming_pdl")


class PeerLinear(nn.Module):
    """Leaves out the bias, which is zero here, rather than charge the peer a kernel for it."""

    def __init__(self, tensors: Sequence[Tensor], run: Callable[..., Tensor]) -> None:
        super().__init__()
        self.tensors, self.run = tensors, run

    def forward(self, x: Tensor) -> Any:
        return self.run(x.flatten(0, -2), *self.tensors).unflatten(0, x.shape[:-1])


def make_layer(name: str, format: str, like: nn.Linear) -> nn.Module:
    w = weights.RandomWeight(Shape(*like.weight.shape), FORMATS[format])
    w.codes.masked_fill_(w.codes == 0, 1 << w.bits - 1)  # a mean would compound over the blocks
    bias = None if like.bias is None else w.scales.new_zeros(w.n)
    if name == "mixgemm":
        weight = mg.QuantizedWeight.from_codes(
            w.codes, w.scales.t(), bits=w.bits, group_size=w.group_size
        )
        return QuantLinear(weight, bias)
    if name == "cublas":
        like.weight = nn.Parameter(w.dense().to(weights.DTYPE))
        like.register_parameter("bias", None if bias is None else nn.Parameter(bias))
        return like
    if name == "no_products":
        return PeerLinear((), lambda x: x.new_empty(len(x), like.out_features))
    return PeerLinear(*getattr(kernels, name)(w, (1, 16, PROMPT)))


def build_model(name: str, format: str, sizes: Sizes) -> Any:
    """Made on the device a layer at a time, with the same values for every contender."""
    config = transformers.Qwen2Config(**sizes._asdict(), tie_word_embeddings=True)
    with torch.device("meta"):
        model = transformers.AutoModelForCausalLM.from_config(config, dtype=weights.DTYPE)
    body = model.apply(fuse_block).model
    for seed, (path, module) in enumerate(list(body.named_modules())):
        torch.manual_seed(seed)
        if isinstance(module, nn.Linear):
            body.set_submodule(path, make_layer(name, format, module))
        elif path == "embed_tokens":
            module.to_empty(device=weights.DEVICE).weight.normal_()
        elif path.endswith("norm"):
            module.to_empty(device=weights.DEVICE).weight.fill_(1)
    model.lm_head.weight = body.embed_tokens.weight
    body.rotary_emb = type(body.rotary_emb)(config).to(weights.DEVICE)
    return model.eval()


def milliseconds(run: Callable[[], None], warm_ups: int, repeats: int) -> float:
    def clock_after(count: int) -> float:
        for _ in range(count):
            run()
        if weights.DEVICE == "cuda":
            torch.cuda.synchronize()
        return time.perf_counter()

    started = clock_after(warm_ups)
    return (clock_after(repeats) - started) * 1e3 / repeats


def decoding(model: Any, batch: int, serial: bool) -> tuple[Timer, Tensor | None]:
    operations = None
    if serial and weights.DEVICE == "cuda":
        from mixgemm.torch.decoding.triton_operations import TritonOperations

        operations = TritonOperations(overlap=False)
    decoder = Decoder(model, CONTEXT + STEPS, batch=batch, operations=operations)
    for cache in decoder.caches:
        cache.keys.normal_()
        cache.values.normal_()
    decoder.tokens.random_(model.config.vocab_size)
    decoder.seek(CONTEXT)
    decoder.step()

    def timer(warm_ups: int = 2) -> float:
        decoder.seek(CONTEXT - STEPS // 2 - warm_ups)
        return milliseconds(decoder.step, warm_ups, STEPS)

    return timer, decoder.logits


def prefilling(model: Any) -> tuple[Timer, Tensor | None]:
    """Replayed from a graph, so that no contender is timed on its Python."""
    decoder = Decoder(model, PROMPT)
    prompt = torch.randint(model.config.vocab_size, (1, PROMPT), device=model.device)

    def prefill() -> None:
        decoder.prefill(prompt)

    prefill()
    logits = decoder.logits
    if weights.DEVICE != "cuda":
        return lambda: milliseconds(prefill, 0, 1), logits
    graph: Any = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        prefill()
    graph.operands = decoder, prompt  # a graph does not keep its tensors alive
    return lambda: milliseconds(graph.replay, 1, 2), logits


def generating(model: Any) -> tuple[Timer, Tensor | None]:
    """The command's own loop, turning each token into text and printing it."""
    vocabulary = {f"word{index}": index for index in range(model.config.vocab_size)}
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel(vocabulary, "word0"))
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=words)
    prompt = torch.randint(len(vocabulary), (1, CONTEXT - GENERATED // 2))
    model.generation_config.eos_token_id = None

    def timer() -> float:
        streamer = TimedStreamer(tokenizer)
        with open(os.devnull, "w") as sink, contextlib.redirect_stdout(sink):
            generate(model, prompt, streamer, GENERATED, temperature=0.0)
        return 1e3 / (streamer.tokens_per_second or math.nan)

    timer()
    return timer, None


def start_case(case: str, model: Any) -> tuple[Timer, Tensor | None]:
    kind, *details = case.split()
    if kind == "decode":
        return decoding(model, int(details[0]), serial="serial" in details)
    return prefilling(model) if kind == "prefill" else generating(model)


def prepare(
    name: str, format: str, cases: Sequence[str], args: argparse.Namespace
) -> tuple[dict[str, Timer], dict[str, Row]]:
    """Each case's timer, and its report: peak memory and first logits, or why it failed."""
    torch.set_num_threads(1)
    torch.set_grad_enabled(False)
    if args.rehearse:
        weights.DEVICE = "cpu"
    if name in PEERS:
        files.install(args.peers)
    model = build_model(name, format, TINY if args.rehearse else QWEN)
    model_bytes, timers, reports = torch.cuda.memory_allocated(), {}, {}
    for case in cases:
        if case == "generate" and name not in ("cublas", "mixgemm"):
            continue
        torch.manual_seed(0)
        earlier_cases_bytes = torch.cuda.memory_allocated() - model_bytes
        report: Row = {"gpu": "CPU" if args.rehearse else torch.cuda.get_device_name()}
        reports[case] = report
        try:
            if not args.rehearse:
                torch.cuda.reset_peak_memory_stats()
            timers[case], logits = start_case(case, model)
            report["peak_mb"] = round(
                (torch.cuda.max_memory_allocated() - earlier_cases_bytes) / 1e6
            )
            if logits is not None and name != "no_products":
                report["logits"] = logits.float().cpu().numpy()
        except Exception as failure:
            traceback.print_exc()
            report["failure"] = f"{failure!r:.300}"
    return timers, reports
