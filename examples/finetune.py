"""Trains a LoRA adapter over SmolLM2-135M-Instruct in int4 for a minute, on a GPU or the CPU.

The model learns to answer sums as a pirate. Needs the torch extra and peft.
"""

import argparse
import itertools
import random
import time

import peft
import torch
from transformers import AutoTokenizer

import mixgemm.torch as mgt

BATCH = 4


def question(a: int, b: int) -> list[dict[str, str]]:
    return [{"role": "user", "content": f"What is {a} plus {b}?"}]


def batch_of(pairs: list[tuple[int, int]], tokenizer, device) -> dict[str, torch.Tensor]:
    """Only the answers count towards the loss."""
    rows, labels = [], []
    for a, b in pairs:
        prompt = tokenizer.apply_chat_template(question(a, b), add_generation_prompt=True).input_ids
        text = f"Arr! {a} and {b} be {a + b} doubloons, matey."
        answer = [*tokenizer(text, add_special_tokens=False).input_ids, tokenizer.eos_token_id]
        rows.append(torch.tensor(prompt + answer))
        labels.append(torch.tensor([-100] * len(prompt) + answer))
    pad = torch.nn.utils.rnn.pad_sequence  # Padding on the right needs no mask.
    return {
        "input_ids": pad(rows, batch_first=True).to(device),
        "labels": pad(labels, batch_first=True, padding_value=-100).to(device),
    }


@torch.no_grad()
def loss_on(model, batch: dict[str, torch.Tensor]) -> float:
    return model.eval()(**batch).loss.item()


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--out", default="pirate-adapter", help="the adapter's folder")
    args = parser.parse_args(argv)

    torch.manual_seed(0)
    tokenizer = AutoTokenizer.from_pretrained(args.model)
    model = mgt.from_pretrained(args.model, bits=4)
    config = peft.LoraConfig(r=8, lora_alpha=16, target_modules="all-linear", task_type="CAUSAL_LM")
    model = peft.get_peft_model(model, config)
    optimizer = torch.optim.AdamW([p for p in model.parameters() if p.requires_grad], lr=1e-3)

    pairs = random.Random(0).sample(list(itertools.product(range(20), repeat=2)), 400)
    held_out, training = batch_of(pairs[:8], tokenizer, model.device), itertools.cycle(pairs[8:])
    print(f"held-out loss before: {loss_on(model, held_out):.3f}")
    model.train()
    deadline = time.monotonic() + args.seconds
    for step in itertools.count(1):
        batch = batch_of(list(itertools.islice(training, BATCH)), tokenizer, model.device)
        model(**batch).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        if time.monotonic() > deadline:
            print(f"held-out loss after {step} steps: {loss_on(model, held_out):.3f}")
            break

    model.save_pretrained(args.out)
    model = model.merge_and_unload()
    print(f"held-out loss once merged: {loss_on(model, held_out):.3f}")
    prompt = tokenizer.apply_chat_template(
        question(*pairs[0]), add_generation_prompt=True, return_tensors="pt"
    ).to(model.device)
    reply = mgt.generate(model, **prompt, max_new_tokens=20)[0, prompt.input_ids.shape[1] :]
    print(tokenizer.decode(reply, skip_special_tokens=True))


if __name__ == "__main__":
    main()
