"""What runs inside vLLM's worker, which imports this module before it loads the model."""

import zlib
from collections import Counter
from typing import Any

import torch
from vllm import SamplingParams
from vllm.model_executor.model_loader import DummyModelLoader, register_model_loader

from mixgemm.gpu import kernels

_REPLAYS = 20

# Every request here is greedy, so the other samplers need not be compiled.
SamplingParams.for_sampler_warmup = staticmethod(lambda: SamplingParams(temperature=0))


@register_model_loader("dummy")
class SeededLoader(DummyModelLoader):
    """vLLM's dummy loader leaves integers unset, so no two engines would agree."""

    def load_weights(self, model: Any, model_config: Any) -> None:
        super().load_weights(model, model_config)
        for name, parameter in model.named_parameters():
            seed = torch.Generator(parameter.device).manual_seed(zlib.crc32(name.encode()))
            _fill(name, parameter.data, seed)


def _fill(name: str, values: torch.Tensor, seed: torch.Generator) -> None:
    """In every format, the weights deviate by about 0.02."""
    is_fp8 = values.dtype == torch.float8_e4m3fn
    if name.endswith("global_scale"):
        values.fill_(40_000)
    elif name.endswith("weight_scale") and is_fp8:
        values.copy_(values.half().uniform_(64, 448, generator=seed))
    elif name.endswith("weight_scale") and values.dtype == torch.uint8:
        values.random_(119, 121, generator=seed)
    elif name.endswith("weight_scale"):
        values.uniform_(-0.0075, 0.0075, generator=seed)
    elif name.endswith(("weight", "weight_packed")) and not values.is_floating_point():
        values.view(torch.uint8).random_(0, 256, generator=seed)
    elif is_fp8:
        values.copy_(values.half().normal_(0, 4.6, generator=seed))
    elif name.endswith("norm.weight"):
        values.fill_(1)
    elif name.endswith("weight"):
        values.normal_(0, 0.02, generator=seed)


class Probe:
    model_runner: Any

    def count_our_layers(self) -> int:
        methods = (
            getattr(layer, "quant_method", None)
            for layer in self.model_runner.get_model().modules()
        )
        return sum(type(method).__module__.startswith("mixgemm.") for method in methods)

    def list_obstacles(self) -> list[str]:
        layers = self.model_runner.get_model().modules()
        return [layer.mixgemm_obstacle for layer in layers if hasattr(layer, "mixgemm_obstacle")]

    def count_our_kernels(self) -> int:
        return len(kernels._loaded)

    def time_graph(self, batch: int) -> float:
        """The model's CUDA graph alone, which leaves out the head, sampling and the host."""
        graph = self._graph(batch)
        start, stop = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        graph.replay()
        start.record()
        for _ in range(_REPLAYS):
            graph.replay()
        stop.record()
        stop.synchronize()
        return start.elapsed_time(stop) / _REPLAYS

    def list_graph(self, batch: int) -> dict[str, int]:
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as trace:
            self._graph(batch).replay()
            torch.cuda.synchronize()
        return dict(Counter(e.name[:80] for e in trace.events() if e.device_type.name == "CUDA"))

    def _graph(self, batch: int) -> Any:
        graphs = self.model_runner.cudagraph_manager.graphs
        return next(graph for shape, graph in graphs.items() if shape.num_tokens == batch)
