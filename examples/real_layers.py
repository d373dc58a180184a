"""Multiply a real model's weights by the activations that a real prompt gives them.

Two errors are reported for each layer, both relative and in norm. The kernel's is against a float64
product with the dequantized weights; quantization's is between that and the original weights'.

    python examples/real_layers.py                     # needs PyTorch and transformers
    python examples/real_layers.py --save layers.npz   # also keeps these layers in a file
    python examples/real_layers.py --load layers.npz   # needs neither, nor a network
"""

import argparse
from pathlib import Path

import numpy as np
from ml_dtypes import bfloat16

import mixgemm as mg

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPT = "Why is the sky blue by day, yet red at sunset? Answer in two sentences."
LAYERS = ("0.self_attn.q_proj", "11.mlp.down_proj", "15.self_attn.o_proj", "29.self_attn.k_proj")
FORMATS = {"int4 g128": (4, 128), "int4 g32": (4, 32), "int8 channel": (8, None)}
KERNEL_BOUND = 2**-7  # two bfloat16 roundings at their worst, since one outlier can be the norm

Layers = dict[str, tuple[np.ndarray, np.ndarray]]  # name: (weight [N, K], activations [M, K])


def record(names: list[str], prompt: str) -> Layers:
    """Runs the model on the prompt, keeping what goes into each named layer."""
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    model = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
    wanted = {model.model.layers.get_submodule(name): name for name in names}
    layers = {}

    def keep(module: torch.nn.Linear, inputs: tuple[torch.Tensor]) -> None:
        weight, x = (t.detach().numpy().astype(bfloat16) for t in (module.weight, inputs[0][0]))
        layers[wanted[module]] = weight, x

    for module in wanted:
        module.register_forward_pre_hook(keep)
    tokens = AutoTokenizer.from_pretrained(MODEL).apply_chat_template(
        [{"role": "user", "content": prompt}],
        add_generation_prompt=True,
        return_dict=True,
        return_tensors="pt",
    )
    with torch.no_grad():
        model.model(**tokens)
    return layers


def save(path: Path, layers: Layers) -> None:
    """NumPy's files have no bfloat16, so the arrays are stored as their bits."""
    arrays = {}
    for name, (weight, x) in layers.items():
        arrays[f"{name}/weight"], arrays[f"{name}/x"] = weight.view(np.uint16), x.view(np.uint16)
    np.savez_compressed(path, **arrays)


def load(path: Path) -> Layers:
    with np.load(path) as file:
        names = dict.fromkeys(key.partition("/")[0] for key in file)
        return {
            name: (file[f"{name}/weight"].view(bfloat16), file[f"{name}/x"].view(bfloat16))
            for name in names
        }


def relative_error(values: np.ndarray, exact: np.ndarray) -> float:
    return float(np.linalg.norm(values.astype(np.float64) - exact) / np.linalg.norm(exact))


def report(layers: Layers) -> list[float]:
    """Prints a line for each layer and format, and returns the kernel's errors."""
    errors = []
    print(f"{'':53}{'kernel error':^22}")
    print(
        f"{'layer':21}{'M x N x K':19}{'format':13}{'prompt':>10}{'last token':>12}  quantization"
    )
    for name, (weight, x) in layers.items():
        exact_x, size = x.astype(np.float64), " x ".join(map(str, (len(x), *weight.shape)))
        original = exact_x @ weight.astype(np.float64).T
        for format, (bits, group_size) in FORMATS.items():
            qw = mg.quantize(weight, bits=bits, group_size=group_size)
            exact = exact_x @ qw.dequantize().astype(np.float64).T
            prompt = relative_error(mg.linear(x, qw), exact)
            token = relative_error(mg.linear(x[-1], qw), exact[-1])
            lost = relative_error(exact, original)
            print(f"{name:21}{size:19}{format:13}{prompt:10.1e}{token:12.1e}{lost:14.1e}")
            errors += [prompt, token]
    print(f"bfloat16 activations, computed on {qw.device}")
    return errors


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--layers", nargs="+", default=list(LAYERS), help="as BLOCK.MODULE")
    parser.add_argument("--prompt", default=PROMPT)
    parser.add_argument("--save", type=Path, metavar="FILE.npz")
    parser.add_argument("--load", type=Path, metavar="FILE.npz")
    args = parser.parse_args()
    layers = load(args.load) if args.load else record(args.layers, args.prompt)
    if args.save:
        save(args.save, layers)
    if not all(error <= KERNEL_BOUND for error in report(layers)):
        raise SystemExit(f"A kernel error is above {KERNEL_BOUND:.1e}.")


if __name__ == "__main__":
    main()
