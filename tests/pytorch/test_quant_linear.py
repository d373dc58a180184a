import copy
import gc
import io

import pytest
import torch
from tiny_models import assert_close, dtype_on
from torch import nn

import mixgemm as mg
from mixgemm.torch import QuantLinear


def layer_on(device, k=160, n=48, **format):
    linear = nn.Linear(k, n, dtype=dtype_on(device), device=device)
    return QuantLinear.from_linear(linear, **{"group_size": 32} | format)


def expected(layer, x):
    dense = torch.from_numpy(layer.weight.dequantize())
    return x.cpu().float() @ dense.T + layer.bias.cpu().float()


def inputs(layer, *leading):
    return torch.randn(*leading, layer.in_features).to(layer.bias)


@pytest.mark.parametrize("leading", [(), (0,), (5,), (2, 3)])
def test_computes_what_linear_does(device, leading):
    layer = layer_on(device)
    x = inputs(layer, *leading)
    y = layer(x)
    assert (y.shape, y.dtype, y.device) == ((*leading, 48), x.dtype, x.device)
    if y.numel():
        assert_close(y, expected(layer, x))


def test_follows_autocast(device):
    layer = layer_on(device).float()
    x = inputs(layer, 3)
    with torch.autocast(device, torch.bfloat16):
        y = layer(x)
    assert y.dtype == torch.bfloat16
    assert_close(y, expected(layer, x))


def test_options_reach_the_product(device):
    weight = layer_on(device, group_size=128, k=256).weight
    x = torch.randn(3, 256).to(device, dtype_on(device))
    y = QuantLinear(weight, quantize_input="int8_row")(x)
    assert torch.equal(y, mg.linear(x, weight, quantize_input="int8_row"))
    assert not torch.equal(y, mg.linear(x, weight))


@pytest.mark.parametrize(
    "cast", [nn.Module.bfloat16, nn.Module.double, lambda layer: layer.type(torch.bfloat16)]
)
def test_casts_reach_the_bias_and_spare_the_scales(cast):
    layer = layer_on("cpu")
    before = layer.state_dict()["scales"]
    after = cast(layer).state_dict()["scales"]
    assert layer.bias.dtype != torch.float32
    assert after.dtype == torch.float16
    assert torch.equal(after, before)


def test_state_dict_is_in_plain_order(device):
    codes = torch.randint(16, (8, 64), dtype=torch.uint8)
    arrays = {
        "scales": torch.rand(8, 2).bfloat16(),
        "zeros": torch.randint(16, (8, 2), dtype=torch.uint8),
        "group_index": (torch.randperm(64) // 32).int(),
    }
    weight = mg.QuantizedWeight.from_codes(codes, bits=4, group_size=32, device=device, **arrays)
    numbers = {"bits": torch.tensor(4), "group_size": torch.tensor(32)}
    state = QuantLinear(weight).state_dict()
    torch.testing.assert_close(dict(state), {"codes": codes} | arrays | numbers, rtol=0, atol=0)


def test_loading_takes_the_saved_format(device):
    source, target = layer_on("cpu", bits=8, group_size=None, symmetric=False), layer_on(device)
    target.load_state_dict(source.state_dict())
    assert target.packed.device.type == device
    assert (target.weight.bits, target.weight.group_size) == (8, None)
    x = inputs(target, 3)
    assert_close(target(x), expected(source, x))


def test_a_symmetric_state_fills_an_asymmetric_layer(device):
    source, target = layer_on("cpu"), layer_on(device, symmetric=False)
    target.load_state_dict(source.state_dict())
    assert target.state_dict().keys() == source.state_dict().keys()
    assert torch.equal(target.dequantize(torch.float32).cpu(), source.dequantize())


@torch.no_grad()
def test_calls_follow_a_swapped_buffer(device):
    layer, other = layer_on(device), layer_on(device)
    x = inputs(layer, 3)
    y, tensors = layer(x), {"packed": other.packed, "bias": other.bias}
    assert torch.equal(torch.func.functional_call(layer, tensors, x), other(x))
    assert torch.equal(layer(x), y)
    layer.packed.data, layer.bias.data = other.packed.clone(), other.bias
    assert torch.equal(layer(x), other(x))


def test_the_weight_reads_as_floats(device):
    layer = layer_on(device)
    x = inputs(layer, 3)
    assert isinstance(layer.weight, mg.QuantizedWeight)
    assert_close(nn.functional.linear(x, layer.weight, layer.bias), expected(layer, x), 2)
    assert torch.equal(layer.weight @ x.T, layer.dequantize() @ x.T)
    assert layer.weight.bits == 4
    assert layer.weight.dtype == dtype_on(device)
    assert torch.clone(layer.bfloat16().weight).dtype == torch.bfloat16


def add_in_place(weight, delta):
    weight.data += delta


def assign(weight, delta):
    weight.data = weight.data + delta


def write_through_a_view(weight, delta):
    weight.data.T[:] = (weight.data + delta).T


def write_to_out(weight, delta):
    torch.add(weight, delta, out=weight.data)


@pytest.mark.parametrize("write", [add_in_place, assign, write_through_a_view, write_to_out])
def test_writing_to_the_weight_quantizes_it_again(device, write):
    layer = layer_on(device, symmetric=False)
    before = layer.dequantize(torch.float32)
    delta = 0.03 * before.abs().max() * torch.randn_like(before).sign()  # under half a 4-bit step
    with pytest.warns(UserWarning, match="8 bits"):
        write(layer.weight, delta)
    assert (layer.weight.bits, layer.weight.group_size) == (8, 32)
    assert (layer.dequantize(torch.float32) - before - delta).norm() < 0.15 * delta.norm()


@pytest.mark.filterwarnings("ignore:.*8 bits")
def test_a_change_far_below_one_step_survives_on_average(device):
    layer = layer_on(device, k=1000, n=512)
    before = layer.dequantize(torch.float32)
    delta = 1e-3 * before.abs().max() * torch.randn_like(before).sign()
    layer.weight.data += delta
    change = layer.dequantize(torch.float32) - before
    assert float((change * delta).sum() / delta.square().sum()) == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize(
    "options", [{"bits": 3, "group_size": 32}, {"format": "nvfp4"}, {"format": "fp8_block"}]
)
def test_other_formats_train_and_take_a_change(device, options):
    linear = nn.Linear(256, 128, dtype=dtype_on(device), device=device)
    layer = QuantLinear.from_linear(linear, **options)
    x, before = inputs(layer, 3).requires_grad_(), torch.from_numpy(layer.weight.dequantize())
    layer(x).sum().backward()
    assert_close(x.grad[0], before.sum(0), 2)
    if options.get("format") == "fp8_block":
        layer.quantize_input = "fp8_row"
    with pytest.warns(UserWarning, match="8 bits"):
        layer.weight.data *= 2
    assert_close(layer(x), expected(layer, x))
    assert (layer.dequantize(torch.float32).cpu() - 2 * before).norm() < 0.03 * before.norm()


def test_loading_reports_what_does_not_fit():
    layer = layer_on("cpu")
    state = layer.state_dict()
    with pytest.raises(RuntimeError, match=r"codes has shape \(48, 64\); the layer is \(48, 160\)"):
        layer.load_state_dict(layer_on("cpu", k=64).state_dict())
    state["weight"] = state.pop("scales")
    assert tuple(layer.load_state_dict(state, strict=False)) == (["scales"], ["weight"])


def through_a_pickle(layer, **options):
    file = io.BytesIO()
    torch.save(layer, file)
    return torch.load(io.BytesIO(file.getvalue()), weights_only=False, **options)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, through_a_pickle])
def test_copies_are_equal_and_apart(device, duplicate):
    layer = layer_on(device, symmetric=False)
    x = inputs(layer, 3)
    y, twin = layer(x), duplicate(layer)
    layer.packed.zero_()
    assert torch.equal(twin(x), y)


def test_names_what_is_wrong():
    weight = layer_on("cpu").weight
    with pytest.raises(TypeError, match="from_linear"):
        QuantLinear(torch.zeros(4, 16))
    with pytest.raises(ValueError, match=r"bias has shape \(3,\)"):
        QuantLinear(weight, torch.zeros(3))
    with pytest.raises(ValueError, match="quantize_input='int4'"):
        QuantLinear(weight, quantize_input="int4")


@pytest.mark.gpu
def test_moves_between_devices():
    layer = layer_on("cpu")
    x = inputs(layer, 3)
    y = layer(x)
    assert_close(layer.cuda()(x.cuda()), y)
    assert torch.equal(through_a_pickle(layer, map_location="cpu")(x), y)
    assert torch.equal(layer.cpu()(x), y)


@pytest.mark.gpu
def test_pytorch_accounts_for_the_memory():
    layer = layer_on("cpu", k=1024, n=1024, group_size=128)
    gc.collect()
    before = torch.cuda.memory_allocated()
    held = layer.cuda().weight.nbytes + layer.bias.nbytes
    assert 2**19 < held <= torch.cuda.memory_allocated() - before < held + 1024
    del layer
    assert torch.cuda.memory_allocated() == before
