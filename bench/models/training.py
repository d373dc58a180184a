"""Time `QuantLinear` against `nn.Linear`: a call, the backward pass, and a LoRA step."""

import argparse
import gc
import statistics
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import peft
import torch
from torch import nn

from bench.harness import weights
from bench.models.builds import build
from bench.tables import RESULTS, TRAINING, Row
from mixgemm.torch import QuantLinear

# Qwen3-8B's layers, as N and K.
SHAPES = {
    "q, o": (4096, 4096),
    "k, v": (1024, 4096),
    "gate, up": (12288, 4096),
    "down": (4096, 12288),
}
BACKWARD_TOKENS, STEP_TOKENS, STEP_BLOCKS = 1024, 2048, 8
CHAIN = 8  # Layers per backward call, since a model too starts autograd's engine only once.
ROUNDS = 7
SLEEP_CYCLES = 10**7


def synchronize() -> None:
    torch.get_device_module(weights.DEVICE).synchronize()


def seconds(runs: list[Callable[[], object]], repeats: int, waits: bool = True) -> list[float]:
    """Each one's median over rounds in which they take turns, after one round to warm up."""
    times: list[list[float]] = [[] for _ in runs]
    for _ in range(ROUNDS + 1):
        for run, own in zip(runs, times, strict=True):
            synchronize()
            started = time.perf_counter()
            for _ in range(repeats):
                run()
            if waits:
                synchronize()
            own.append((time.perf_counter() - started) / repeats)
    return [statistics.median(own[1:]) for own in times]


def gpu_seconds(run: Callable[[], object]) -> float:
    """Without waits for the host, which queues the work while the GPU sleeps."""
    times = []
    for _ in range(ROUNDS):
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        torch.cuda._sleep(SLEEP_CYCLES)
        start.record()
        run()
        end.record()
        end.synchronize()
        times.append(start.elapsed_time(end) / 1e3)
    return statistics.median(times)


def layer_pair(n: int, k: int, bias: bool = False) -> tuple[nn.Module, nn.Module]:
    linear = nn.Linear(k, n, bias, weights.DEVICE, weights.DTYPE).requires_grad_(False)
    return QuantLinear.from_linear(linear), linear


def random(*shape: int) -> torch.Tensor:
    return torch.randn(shape, device=weights.DEVICE, dtype=weights.DTYPE)


def host_times(shrink: int) -> Iterator[tuple[Any, ...]]:
    x = random(1, 1, 2048 // shrink)
    for case, bias in ("no bias", False), ("bias", True):
        runs = [partial(layer, x) for layer in layer_pair(x.numel(), x.numel(), bias)]
        with torch.no_grad():
            times = seconds(runs, 256 // shrink, waits=False)
        yield "host_time", case, *(1e6 * each for each in times), "us"


def backward_times(shrink: int) -> Iterator[tuple[Any, ...]]:
    tokens = BACKWARD_TOKENS // shrink
    for case, (n, k) in SHAPES.items():
        n, k, runs = n // shrink, k // shrink, []
        inputs = [random(tokens, k).requires_grad_() for _ in range(CHAIN)]
        gradients = [random(tokens, n) for _ in range(CHAIN)]
        for layers in zip(*(layer_pair(n, k) for _ in range(CHAIN)), strict=True):
            outputs = [layer(x) for layer, x in zip(layers, inputs, strict=True)]
            runs.append(partial(torch.autograd.grad, outputs, inputs, gradients, retain_graph=True))
        yield "backward", case, *(1e6 * each / CHAIN for each in seconds(runs, 4)), "us"
        if weights.DEVICE == "cuda":
            yield "backward_on_gpu", case, *(1e6 * gpu_seconds(run) / CHAIN for run in runs), "us"


def lora_step(contender: str, tokens: int, float32_adapters: bool) -> Callable[[], None]:
    """Over the blocks alone, whose weights are what quantizing changes."""
    model = build("qwen3-8b", contender, num_hidden_layers=STEP_BLOCKS, vocab_size=8).model
    config = peft.LoraConfig(r=16, target_modules="all-linear")
    model = peft.get_peft_model(model, config, autocast_adapter_dtype=float32_adapters).train()
    optimizer = torch.optim.AdamW([p for p in model.parameters() if p.requires_grad], fused=True)
    x = random(1, tokens, model.config.hidden_size).requires_grad_()

    def step() -> None:
        model(inputs_embeds=x, use_cache=False).last_hidden_state.float().square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()

    return step


def lora_steps(shrink: int) -> Iterator[tuple[Any, ...]]:
    for case, float32_adapters in ("float32 adapters", True), ("bf16 adapters", False):
        steps, peaks = [], []
        for contender in ("w4a16", "bf16"):
            gc.collect()
            others = torch.cuda.memory_allocated()
            steps.append(lora_step(contender, STEP_TOKENS // shrink, float32_adapters))
            if weights.DEVICE == "cuda":
                torch.cuda.reset_peak_memory_stats()
            steps[-1]()
            peaks.append((torch.cuda.max_memory_allocated() - others) / 1e6)
        yield "lora_step", case, *(1e3 * each for each in seconds(steps, 2)), "ms"
        yield "lora_memory", case, *peaks, "MB"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=RESULTS, help="where training.csv goes")
    parser.add_argument("--rehearse", action="store_true", help="tiny sizes on the CPU")
    args = parser.parse_args()
    weights.DEVICE, shrink = ("cpu", 64) if args.rehearse else ("cuda", 1)
    gpu = "CPU" if args.rehearse else torch.cuda.get_device_name()
    TRAINING.write(args.out)
    for measure in (host_times, backward_times, lora_steps):
        for figure, case, int4, bf16, unit in measure(shrink):
            row: Row = {"gpu": gpu, "figure": figure, "case": case, "int4": int4, "bf16": bf16}
            TRAINING.append(args.out, [row | {"ratio": bf16 and int4 / bf16, "unit": unit}])
    print(TRAINING.path(args.out).read_text())
