import re

import pytest
import tokenizers
import torch
import transformers
from tiny_models import (
    FAMILIES,
    VOCABULARY,
    assert_close,
    dequantized,
    dtype_on,
    prompts,
    tiny_model,
)

from mixgemm.cli import main
from mixgemm.torch import quantize_model
from mixgemm.torch.decoding.decoder import Decoder

YARN = {"rope_type": "yarn", "rope_theta": 100.0, "factor": 4.0}
MODELS = {family: {"family": family} for family in FAMILIES} | {"yarn": {"rope_parameters": YARN}}


@pytest.mark.parametrize("skip", [("lm_head",), ("lm_head", "o_proj")])
@pytest.mark.parametrize("kind", MODELS)
@torch.no_grad()
def test_each_step_matches_the_float_model(device, kind, skip):
    source = tiny_model(**MODELS[kind]).to(dtype_on(device))
    reference = dequantized(source, skip)
    decoder = Decoder(quantize_model(source, skip=skip, device=device), 66, batch=2)
    text = prompts(length=62)  # the steps cross into the cache's second chunk
    decoder.prefill(text.to(device))
    for _ in range(4):
        text = torch.cat([text, decoder.tokens.cpu()], 1)
        decoder.step()
        assert_close(decoder.logits, reference(text).logits[:, -1], rounding_steps=4)
        assert torch.equal(decoder.tokens[:, 0], decoder.logits.argmax(-1))
    with pytest.raises(ValueError, match="full at 66"):
        decoder.step()


def test_the_stream_holds_every_steps_token(device):
    model = quantize_model(tiny_model().to(dtype_on(device)), device=device)
    decoder, text = Decoder(model, 16, batch=2), prompts().to(device)
    streamed = list(decoder.stream(text, 6))
    decoder.prefill(text)
    for tokens in streamed:
        assert torch.equal(tokens, decoder.tokens[:, 0].cpu())
        decoder.step()


def test_sampling_follows_the_tempered_softmax(device):
    model = quantize_model(tiny_model(num_hidden_layers=1).to(dtype_on(device)), device=device)
    decoder = Decoder(model, 1, batch=4000, temperature=0.5)
    draws = []
    for _ in range(2):
        decoder.seek(0)
        decoder.tokens.fill_(7)
        decoder.step()
        draws.append(decoder.tokens.flatten().clone())
    frequencies = torch.cat(draws).bincount(minlength=VOCABULARY) / 8000
    assert (frequencies - (decoder.logits[0] / 0.5).softmax(0)).abs().max() < 0.025
    assert not torch.equal(*draws)


def test_declines_models_that_it_would_get_wrong():
    dynamic = {"rope_type": "dynamic", "rope_theta": 100.0, "factor": 2.0}
    window = {"use_sliding_window": True, "sliding_window": 4, "max_window_layers": 1}
    assert Decoder.supports(quantize_model(tiny_model()))
    assert not Decoder.supports(quantize_model(tiny_model(), skip="k_proj"))
    for changes in ({"rope_parameters": dynamic}, window, {"hidden_act": "gelu"}):
        assert not Decoder.supports(quantize_model(tiny_model(**changes)))


def save_with_tokenizer(model, folder):
    """Token i is the word "i"."""
    words = tokenizers.models.WordLevel({str(i): i for i in range(VOCABULARY)}, "0")
    tokenizer = tokenizers.Tokenizer(words)
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer).save_pretrained(folder)
    model.save_pretrained(folder)


@pytest.mark.parametrize("activation", ["silu", "relu"], ids=["decoder", "transformers"])
def test_the_command_streams_up_to_the_end_token(device, activation, tmp_path, capsys):
    model = tiny_model("llama", hidden_act=activation).to(dtype_on(device))
    reference = dequantized(model, bits=8, group_size=None)
    reply = reference.generate(torch.tensor([[5, 9, 2]]), max_new_tokens=4)[0, 3:].tolist()
    model.generation_config.eos_token_id = reply[-1]
    reply = reply[: reply.index(reply[-1]) + 1]
    save_with_tokenizer(model, tmp_path)
    options = ["--bits", "8", "--group-size", "channel", "--device", device]
    assert main(["generate", str(tmp_path), "5 9 2", *options]) == 0
    out, err = capsys.readouterr()
    assert out.split() == [str(token) for token in reply]
    assert re.search(rf"{len(reply)} tokens on {device}.* then [\d.]+ tokens/s", err)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(["--max-tokens", "0"], "1 or more"), (["--temperature", "nan"], "positive"), ([], "no such")],
)
def test_the_command_fails_in_one_line(arguments, message, tmp_path, capsys):
    assert main(["generate", str(tmp_path / "absent"), "hello", *arguments]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
