"""Builds and loads vLLM's linear layers, and checks them on any number of ranks."""

import torch
import vllm_process  # noqa: F401
from vllm.distributed import get_tensor_model_parallel_rank, get_tensor_model_parallel_world_size
from vllm.model_executor.layers import linear
from vllm_integers import DTYPE

HIDDEN, INNER, HEAD = 256, 512, 128


def build(format, kind=linear.ReplicatedLinear, *sizes, **options):
    options = {
        "bias": False,
        "params_dtype": DTYPE,
        "prefix": "a_proj",
        "return_bias": False,
    } | options
    return kind(*sizes or (HIDDEN, INNER), quant_config=format.quant_config(), **options)


def load(layer, tensors, *shard):
    for name, tensor in tensors.items():
        parameter = getattr(layer, name)
        parameter.weight_loader(parameter, tensor, *shard)


def finish(layer):
    layer.quant_method.process_weights_after_loading(layer)
    return layer


def is_taken(layer):
    return type(layer.quant_method).__module__.startswith("mixgemm.")


def loaded(format):
    """A replicated layer, and its weight's values."""
    layer, (tensors, values) = build(format), format.sample(INNER, HIDDEN)
    load(layer, tensors)
    return finish(layer), values


def assert_near(actual, expected, bound=3e-3):
    assert actual.shape == expected.shape
    assert (actual - expected).norm() <= bound * expected.norm()


def parts(tensor, count=None, dim=-1):
    return tensor.chunk(count or get_tensor_model_parallel_world_size(), dim)


def own_part(tensor, count=None):
    """With fewer parts than ranks, as of one key head on two, ranks share."""
    rank, ranks = get_tensor_model_parallel_rank(), get_tensor_model_parallel_world_size()
    return parts(tensor, count)[rank * (count or ranks) // ranks]


def check_merged(format, layer, widths, counts):
    x, expected = torch.randn(5, HIDDEN).to(DTYPE), []
    for (shard, width), count in zip(widths.items(), counts, strict=True):
        (tensors, values), bias = format.sample(width, HIDDEN), torch.randn(width).to(DTYPE)
        load(layer, tensors | {"bias": bias}, shard)
        expected.append(own_part(format.round_input(x) @ values.T + bias, count))
    assert is_taken(finish(layer))
    assert_near(layer(x), torch.cat(expected, -1))


def check_gate_up(format):
    layer = build(format, linear.MergedColumnParallelLinear, HIDDEN, [INNER, INNER], bias=True)
    check_merged(format, layer, {0: INNER, 1: INNER}, [None, None])


def check_qkv(format):
    layer = build(format, linear.QKVParallelLinear, HIDDEN, HEAD, 4, 1, bias=True)
    check_merged(format, layer, {"q": 4 * HEAD, "k": HEAD, "v": HEAD}, [None, 1, 1])


def check_down(format):
    """Each rank quantizes its own part of a row, and rounds its own sums."""
    layer = build(format, linear.RowParallelLinear, INNER, HIDDEN)
    (tensors, values), x = format.sample(HIDDEN, INNER), torch.randn(5, INNER).to(DTYPE)
    load(layer, tensors)
    assert is_taken(finish(layer))
    rounded = torch.cat([format.round_input(part) for part in parts(x)], -1)
    assert_near(layer(own_part(x)), rounded @ values.T, 4e-3)


CHECKS = (check_gate_up, check_qkv, check_down)
