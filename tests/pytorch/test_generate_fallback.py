"""What `generate` cannot replay goes to transformers, whole."""

from unittest.mock import Mock

import pytest
import torch
import transformers
from tiny_models import dtype_on, prompts, tiny_model

from mixgemm.torch import generate, quantize_model
from mixgemm.torch.decoding.replay import replay
from mixgemm.torch.decoding.tracing import NotReplayableError


def model_on(device):
    return quantize_model(tiny_model().to(dtype_on(device)), device=device)


def with_forward(wrap):
    def change(model):
        norm = model.model.norm
        forward = norm.forward
        norm.forward = lambda x: wrap(forward(x), norm)

    return change


def counting(x, norm):
    norm.calls = getattr(norm, "calls", 0) + 1
    return x * norm.calls


def outside_pytorch(x, norm):
    out = torch.empty_like(x)
    out.numpy()[...] = x.numpy()
    return out


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"num_beams": 2}, "beam_search"),
        ({"prompt_lookup_num_tokens": 2}, "assisted"),
        ({"return_dict_in_generate": True}, "return_dict"),
        ({"use_cache": False}, "without a cache"),
        ({"past_key_values": transformers.DynamicCache()}, "past_key_values"),
        (lambda model: model.lm_head.register_forward_hook(print), "hooks"),
        (lambda model: model.train(), "training"),
        (lambda model: model.set_attn_implementation("flex_attention"), "flex_attention"),
        (with_forward(lambda x, norm: x / float(x.max())), "on the host"),
        (with_forward(counting), "changes from one token to the next"),
        (with_forward(outside_pytorch), "not a PyTorch op"),
    ],
)
def test_what_cannot_be_replayed_is_declined_before_any_output(change, reason):
    model, streamer = model_on("cpu"), Mock()
    options = {"inputs": prompts(batch=1), "max_new_tokens": 2, "streamer": streamer}
    if callable(change):
        change(model)
    else:
        options |= change
    with pytest.raises(NotReplayableError, match=reason):
        replay(model, options)
    assert streamer.mock_calls == []


def test_the_public_function_hands_those_to_transformers(device, caplog):
    model, options = model_on(device), {"max_new_tokens": 3, "num_beams": 2}
    tokens = prompts().to(device)
    assert torch.equal(generate(model, tokens, **options), model.generate(tokens, **options))
    assert ("because it asks for beam_search" in caplog.text) == (device == "cuda")
    with pytest.raises(TypeError, match="language model"):
        generate(model.lm_head, tokens)
