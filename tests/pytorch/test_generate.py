"""On the CPU, a step runs its trace, which freezes Python's choices just as a CUDA graph does."""

import gc
import threading
import weakref

import peft
import plain_operations
import pytest
import torch
import transformers
from tiny_models import VOCABULARY, assert_close, dtype_on, prompts, tiny_model, word_tokenizer

from mixgemm.torch import generate, quantize_model
from mixgemm.torch.decoding import capture, loop, step
from mixgemm.torch.decoding.replay import replay

WINDOWS = {"sliding_window": 5, "layer_types": ["sliding_attention", "full_attention"]}
EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 32}
YARN = {"rope_type": "yarn", "rope_theta": 100.0, "factor": 4.0}
ROTARY = ["cosines", "sines"]
NORMALIZED = ["cosines", "epsilon", "gains", "offset", "sines"]

# A model's settings, and what the attention kernel takes in; None if attention is not fused.
ARCHITECTURES = {
    "llama": ({"sliding_window": 5}, ROTARY),
    "qwen2": ({"rope_parameters": YARN}, ROTARY),
    "qwen3": ({"head_dim": 32}, NORMALIZED),
    "qwen3_moe": (EXPERTS, NORMALIZED),
    "mistral": ({"sliding_window": 5}, ROTARY),
    "gemma3_text": ({"head_dim": 16, **WINDOWS}, NORMALIZED),
    "gemma2": ({"head_dim": 16, "attn_implementation": "eager", **WINDOWS}, None),
    "phi3": ({"pad_token_id": 0}, []),
    "gpt2": ({}, []),
    "lfm2": ({"layer_types": ["conv", "full_attention"]}, NORMALIZED),
}


@pytest.fixture(autouse=True)
def graphs(monkeypatch):
    """Fuses on the CPU too, and lists each step that is built."""
    built, fuse, on_gpu = [], step.fuse, capture.fused_operations
    monkeypatch.setattr(capture, "fused_operations", lambda d: on_gpu(d) or plain_operations)
    monkeypatch.setattr(step, "fuse", lambda *args: (fuse(*args), built.append(args[0])))
    return built


def model_on(device, family="qwen3", **changes):
    model = tiny_model(family, **changes).to(dtype_on(device))
    return quantize_model(model, bits=8, group_size=32, device=device)


def padded_batch(device, length=7):
    tokens = prompts(length=length).to(device)
    mask = torch.ones_like(tokens)
    mask[0, :3] = 0
    return {"inputs": tokens, "attention_mask": mask}


def assert_replays(model, count=6, **options):
    """transformers' tokens are forced on the replay, so that a near tie cannot part the two."""
    options = padded_batch(model.device) | {"max_new_tokens": count} | options
    expected = model.generate(**options, return_dict_in_generate=True, output_logits=True)
    logits = []

    def follow(tokens, scores):
        logits.append(scores)
        return torch.nn.functional.one_hot(
            expected.sequences[:, tokens.shape[1]], VOCABULARY
        ).float()

    assert torch.equal(replay(model, options | {"logits_processor": [follow]}), expected.sequences)
    assert_close(torch.stack(logits), torch.stack(expected.logits), rounding_steps=8)


@pytest.mark.parametrize("family", ARCHITECTURES)
def test_each_architecture_gives_transformers_logits(device, family, graphs):
    settings, taken_in = ARCHITECTURES[family]
    model = model_on(device, family, **settings)
    if family == "lfm2" and not model._can_compile_fullgraph:
        pytest.skip("this transformers has no static cache for convolutions")
    assert_replays(model)
    attention = [n for n in graphs[-1].nodes if getattr(n.target, "__name__", "") == "attend"]
    assert {tuple(sorted(node.kwargs)) for node in attention} == (
        set() if taken_in is None else {tuple(taken_in)}
    )


@pytest.mark.parametrize(("family", "kernels"), [("qwen2", 7), ("qwen3", 7), ("gemma3_text", 9)])
def test_a_block_is_its_products_and_a_few_fused_operations(family, kernels, graphs):
    for blocks in (1, 2):
        assert_replays(model_on("cpu", family, head_dim=16, num_hidden_layers=blocks), count=2)
    one, two = (
        sum(
            n.op == "call_function" and "base" not in n.meta and n.target.__name__ != "getitem"
            for n in graph.nodes
        )
        for graph in graphs
    )
    assert two - one == kernels


def test_quantized_experts_with_biases_are_replayed(device):
    sizes = {"num_local_experts": 4, "num_experts_per_tok": 2, "head_dim": 16}
    assert_replays(model_on(device, "gpt_oss", **sizes), **padded_batch(device))


def test_experts_that_route_on_the_host_are_switched_for_the_step_alone(device):
    model = tiny_model("qwen3_moe", **EXPERTS).to(device, dtype_on(device))
    model.set_experts_implementation("eager")
    assert_replays(model)
    assert model.config._experts_implementation == "eager"


def test_float_and_unmerged_layers_replay_too(device):
    assert_replays(tiny_model("gemma3_text", head_dim=16).to(device, dtype_on(device)))
    assert_replays(quantize_model(tiny_model().to(device, dtype_on(device)), fuse=False))


SETTINGS = {
    "greedy": {},
    "sampling": {"do_sample": True, "temperature": 0.7, "top_k": 20, "top_p": 0.9},
    "several": {"do_sample": True, "num_return_sequences": 2},
    "repetition": {"no_repeat_ngram_size": 1, "repetition_penalty": 1.5},
    "suppressed": {"suppress_tokens": list(range(0, VOCABULARY, 2))},
    "end tokens": {"eos_token_id": list(range(20)), "min_new_tokens": 2, "max_new_tokens": 40},
    "padding": {"eos_token_id": list(range(20)), "pad_token_id": 90, "max_new_tokens": 40},
    "one token": {"max_new_tokens": 1},
}


@pytest.mark.parametrize("as_arguments", [False, True])
def test_settings_give_transformers_tokens(as_arguments):
    model = model_on("cpu")
    for name, settings in SETTINGS.items():
        options, settings = padded_batch("cpu"), {"max_new_tokens": 6} | settings
        if as_arguments:
            options |= settings
        else:
            model.generation_config = transformers.GenerationConfig(**settings)
        torch.manual_seed(0)
        expected = model.generate(**options)
        torch.manual_seed(0)
        assert torch.equal(replay(model, options), expected), name


class Recorder:
    def __init__(self):
        self.calls = []

    def put(self, tokens):
        self.calls.append(tokens.tolist())

    def end(self):
        self.calls.append("end")


def test_streams_up_to_a_stop_string(device):
    model, streamer, tokenizer = model_on(device), Recorder(), word_tokenizer()
    prompt = prompts(batch=1).to(device)
    options = {"inputs": prompt, "max_new_tokens": 8, "no_repeat_ngram_size": 1}
    reply = replay(model, options)[0, 7:].tolist()
    stop = {"stop_strings": [f"w{reply[3]:02}"], "tokenizer": tokenizer, "streamer": streamer}
    assert replay(model, options | stop)[0, 7:].tolist() == reply[:4]
    assert streamer.calls == [prompt.tolist(), *([token] for token in reply[:4]), "end"]


def test_a_full_cache_is_replaced_by_a_larger_one(device, graphs, monkeypatch):
    monkeypatch.setattr(loop, "_SMALLEST_CAPACITY", 1)
    monkeypatch.setattr(loop, "_HEADROOM", 1)
    assert_replays(model_on(device), count=12)
    assert len(graphs) == 3


def test_a_step_is_reused_until_the_model_changes(device, graphs):
    model = model_on(device)
    assert_replays(model)
    with torch.inference_mode():
        assert_replays(model, **padded_batch(device, length=4))
    model.model.norm.weight.data.mul_(2)
    assert_replays(model)
    assert len(graphs) == 1
    model.load_state_dict(model_on(device).state_dict())
    assert_replays(model)
    model.model.layers[0].self_attn.scaling = 1.0
    assert_replays(model)
    assert len(graphs) == 3


def test_an_adapter_counts_only_while_it_is_on(device):
    config = peft.LoraConfig(
        target_modules="all-linear", init_lora_weights=False, task_type="CAUSAL_LM"
    )
    model = peft.get_peft_model(model_on(device), config).eval()
    assert_replays(model)
    with model.disable_adapter():
        assert_replays(model)


def test_a_kept_step_does_not_keep_its_model(device):
    model = model_on(device)
    assert_replays(model)
    model = weakref.ref(model)
    gc.collect()
    assert model() is None


def test_threads_can_share_a_model(device):
    model, results = model_on(device), {}
    calls = [padded_batch(device, length) | {"max_new_tokens": 5} for length in (4, 5, 6)]
    expected = {index: replay(model, call).tolist() for index, call in enumerate(calls)}

    def work(index):
        results[index] = replay(model, calls[index]).tolist()

    threads = [threading.Thread(target=work, args=(index,)) for index in expected]
    for action in (threading.Thread.start, threading.Thread.join):
        for thread in threads:
            action(thread)
    assert results == expected


@pytest.mark.gpu
def test_the_public_function_replays_on_a_gpu(graphs):
    model, tokens = model_on("cuda"), prompts().cuda()
    options = {"max_new_tokens": 4, "do_sample": True, "top_k": 1}
    assert torch.equal(
        generate(model, tokens, **options), generate(model, input_ids=tokens, max_new_tokens=4)
    )
    assert len(graphs) == 1
