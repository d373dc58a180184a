"""The comparison of logits, on a small random model."""

import pytest

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

from bench.models.quality import compare_logits  # noqa: E402

from mixgemm.torch import quantize_model  # noqa: E402


def test_a_token_with_the_paddings_id_is_attended_to_in_the_decode_step():
    torch.manual_seed(0)
    sizes = {"hidden_size": 128, "intermediate_size": 256, "num_hidden_layers": 1}
    config = transformers.LlamaConfig(vocab_size=8, num_attention_heads=2, pad_token_id=3, **sizes)
    model = transformers.LlamaForCausalLM(config).eval()
    quantize_model(model, device="cpu")
    with torch.no_grad():
        row = compare_logits(model, torch.tensor([[1, 3, 4, 3, 5, 6]]))
    assert row["step_error"] < 1e-5
