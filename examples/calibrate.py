"""Quantizes a model to 4 bits with llm-compressor's GPTQ, into a folder that mixgemm loads.

    pip install llmcompressor
    python examples/calibrate.py HuggingFaceTB/SmolLM2-135M-Instruct OUT --text sample.txt
    mixgemm generate OUT "What is the capital of France?"

The text should resemble what the model will read. Without one, the float model writes its own.
"""

import argparse
from pathlib import Path

import torch
from datasets import Dataset
from llmcompressor import oneshot
from llmcompressor.modifiers.quantization import GPTQModifier
from transformers import AutoModelForCausalLM, AutoTokenizer

WINDOW_TOKENS = 512


def windows_of(text: str, tokenizer, count: int) -> list[list[int]]:
    """Up to `count` windows of tokens, spread evenly over the text."""
    tokens = tokenizer(text, verbose=False).input_ids
    stride = max(WINDOW_TOKENS, len(tokens) // count)
    starts = range(0, len(tokens) - WINDOW_TOKENS + 1, stride)[:count]
    if not starts:
        raise SystemExit(f"the text has {len(tokens)} tokens; give at least {WINDOW_TOKENS}")
    return [tokens[start : start + WINDOW_TOKENS] for start in starts]


def windows_from(model, count: int) -> list[list[int]]:
    """Samples of the model's own text, each after a random first token."""
    torch.manual_seed(0)
    starts = torch.randint(model.config.vocab_size, (count, 1), device=model.device)
    lengths = {"min_length": WINDOW_TOKENS, "max_length": WINDOW_TOKENS}
    mask = torch.ones_like(starts)
    return model.generate(starts, attention_mask=mask, do_sample=True, **lengths).tolist()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("model", help="a folder, or a Hugging Face model's name")
    parser.add_argument("out", type=Path)
    parser.add_argument("--text", type=Path, help="a UTF-8 file to calibrate on")
    parser.add_argument("--windows", type=int, default=32, help=f"of {WINDOW_TOKENS} tokens each")
    parser.add_argument("--group-size", type=int, default=64, help="must divide each layer's input")
    args = parser.parse_args()

    tokenizer = AutoTokenizer.from_pretrained(args.model)
    model = AutoModelForCausalLM.from_pretrained(args.model, dtype=torch.bfloat16)
    if args.text:
        windows = windows_of(args.text.read_text("utf-8-sig"), tokenizer, args.windows)
    else:
        windows = windows_from(
            model.to("cuda" if torch.cuda.is_available() else "cpu"), args.windows
        )

    weights = {
        "num_bits": 4,
        "symmetric": False,
        "strategy": "group",
        "group_size": args.group_size,
    }
    # This order rounds the most used columns first, yet keeps groups whole, so it costs no speed.
    scheme = {"targets": ["Linear"], "weights": weights | {"actorder": "weight"}}
    recipe = GPTQModifier(config_groups={"blocks": scheme}, ignore=["lm_head"])
    oneshot(
        model,
        processor=tokenizer,
        dataset=Dataset.from_dict({"input_ids": windows}),
        recipe=recipe,
        num_calibration_samples=len(windows),
    )
    model.save_pretrained(args.out, save_compressed=True)
    tokenizer.save_pretrained(args.out)


if __name__ == "__main__":
    main()
