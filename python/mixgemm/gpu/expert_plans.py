"""The native `grouped_linear` and `moe` calls for each number of tokens."""

from collections.abc import Callable, Sequence
from typing import Any

from mixgemm.arrays import View, native, view_of
from mixgemm.dispatch import Gpu, describe_gpu
from mixgemm.dispatch.expert_choice import expert_chooser
from mixgemm.dispatch.expert_layer import ExpertLayer, ExpertTiles
from mixgemm.dispatch.problem import packed_problem
from mixgemm.gpu import kernels
from mixgemm.weights.experts import QuantizedExperts, stack_of
from mixgemm.weights.gpu_storage import native_storage
from mixgemm.weights.stacking import expert_stride


def layer_of(
    stacks: Sequence[QuantizedExperts], input: str, top_k: int = 1, batch_invariant: bool = False
) -> tuple[ExpertLayer, Gpu]:
    """What dispatch is asked about gate and up and then down, or about one grouped product."""
    layouts = [stack_of(stack)[1] for stack in stacks]
    products = tuple(
        packed_problem(0, layout, input)._replace(batch_invariant=batch_invariant)
        for layout in layouts
    )
    reorders = any(layout.packing and layout.packing.gathered for layout in layouts)
    return ExpertLayer(products, len(stacks[0]), top_k, reorders), describe_gpu(
        device_of(stacks[0])
    )


def device_of(stack: QuantizedExperts) -> int:
    return view_of(stack_of(stack)[0]).device


class BoundExperts:
    """A layer's stacks with their kernels. It keeps none of their memory alive."""

    def __init__(
        self,
        stacks: Sequence[QuantizedExperts],
        biases: Sequence[View | None],
        layer: ExpertLayer,
        gpu: Gpu,
        named: ExpertTiles | None,
    ) -> None:
        self._layouts, self._biases = [stack_of(stack)[1] for stack in stacks], biases
        self._chooser, self._gpu, self._device = (
            expert_chooser(layer, gpu),
            gpu,
            device_of(stacks[0]),
        )
        self._choose: Callable[[int], ExpertTiles] = (lambda m: named) if named else self._chooser
        self._quantized = layer.products[0].input not in ("fp16", "bf16")
        self._bound: dict[ExpertTiles, list[Any]] = {}

    def for_rows(self, m: int) -> tuple[str, list[Any]]:
        """The routing, and the native Experts of each product."""
        choice = self._choose(m)
        if (bound := self._bound.get(choice)) is None:
            bound = self._bound[choice] = self._bind(choice)
        return choice.routing, bound

    def _bind(self, choice: ExpertTiles) -> list[Any]:
        gpu, count, wanted = self._gpu, self._chooser.layer.experts, self._chooser.kernels(choice)
        kernels.load_all(wanted, gpu, self._device)
        return [
            native().Experts(
                native_storage(layout),
                count,
                layout.k,
                expert_stride(layout),
                bias,
                native().Gemm(
                    kernels.load(kernel, gpu, self._device), kernel.spec, tile, gpu.hopper
                ),
                self._quantized and not kernel.input.quantized,
            )
            for layout, bias, kernel, tile in zip(
                self._layouts, self._biases, wanted, choice.tiles, strict=True
            )
        ]
