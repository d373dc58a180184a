"""Saves one of everything that a user can keep, with whichever mixgemm is installed.

Run it on a release, as `python tests/releases/save.py tests/releases/COMMIT`, and commit the
folder. test_releases.py then holds every later version to opening it.
"""

import pickle
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import torch
import transformers
from torch import nn

import mixgemm as mg
import mixgemm.torch as mgt

K = 64


def weights():
    rng = np.random.default_rng(0)
    w = rng.standard_normal((6, K)).astype(np.float16)
    tables = rng.uniform(0.5, 1, (3, 6, 4)).astype(np.float32)
    return {
        "int4": mg.quantize(w, group_size=32, device="cpu"),
        "int8": mg.quantize(w.astype(ml_dtypes.bfloat16), bits=8, group_size=None, device="cpu"),
        "zeros": mg.quantize(w, group_size=16, symmetric=False, device="cpu"),
        "act_order": mg.QuantizedWeight.from_codes(
            rng.integers(16, size=(6, K), dtype=np.uint8),
            tables[0],
            bits=4,
            group_size=16,
            zeros=tables[1],
            offsets=tables[2],
            group_index=rng.permutation(K) // 16,
            device="cpu",
        ),
    }


def small_network():
    torch.manual_seed(0)
    network = nn.Sequential(nn.Linear(K, 16), nn.ReLU(), nn.Linear(16, 4, bias=False))
    return mgt.quantize_model(network, group_size=16, symmetric=False, skip=())


def language_model(family):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(
        family,
        vocab_size=16,
        hidden_size=32,
        intermediate_size=32,
        num_hidden_layers=1,
        num_attention_heads=2,
        num_key_value_heads=1,
        initializer_range=0.2,
    )
    return mgt.quantize_model(
        transformers.AutoModelForCausalLM.from_config(config).eval(), group_size=32
    )


@torch.no_grad()
def save(folder):
    x = np.random.default_rng(1).standard_normal((3, K)).astype(np.float32)
    tokens = torch.arange(8)[None]
    network, llama, qwen = small_network(), language_model("llama"), language_model("qwen2")
    objects = {
        "weights": weights(),
        "activations": mg.quantize_activations(x),
        "tile": mg.Tile((8, 128, 64), (8, 64, 64), split_k=2),
        "plan": mg.plan(1, 2048, 1536, gpu="A100"),
        "functions": [getattr(mg, name) for name in mg.__all__]
        + [getattr(mgt, name) for name in mgt.__all__],
    }
    (folder / "objects.pickle").write_bytes(pickle.dumps(objects))
    torch.save(network, folder / "network.pt")
    torch.save(network.state_dict(), folder / "network_state.pt")
    torch.save(llama, folder / "llama.pt")
    torch.save(qwen, folder / "qwen2.pt")
    torch.save(qwen.state_dict(), folder / "qwen2_state.pt")
    mgt.save_pretrained(qwen, folder / "qwen2")
    llama.save_pretrained(folder / "llama")
    np.savez_compressed(
        folder / "expected.npz",
        x=x,
        tokens=tokens,
        network=network(torch.from_numpy(x)),
        llama=llama(tokens).logits,
        qwen2=qwen(tokens).logits,
        activation_codes=objects["activations"].codes,
        activation_scales=objects["activations"].scales,
        **{name: weight.dequantize() for name, weight in objects["weights"].items()},
    )


if __name__ == "__main__":
    save(Path(sys.argv[1]))
