"""The benchmark's checkpoints, as their tools lay them out, through vLLM's models and loader."""

import pytest
import vllm_process
from bench.serving.checkpoints import write_checkpoint
from vllm.model_executor.model_loader import get_model


@pytest.mark.parametrize(
    ("name", "layers"),
    [
        ("modelopt-fp8", 8),
        ("gpt-oss", 2),
        ("moe-w4a16", 6),  # as `mixgemm quantize` writes experts
        ("moe-fp8-block", 6),
        ("moe-modelopt-nvfp4", 6),
        ("moe-w8a8", 6),
    ],
)
def test_every_quantized_layer_is_taken(config, tmp_path, log, name, layers):
    write_checkpoint(tmp_path / name)
    with vllm_process.configured(model_config=vllm_process.model_config(tmp_path / name)) as config:
        get_model(vllm_config=config)
    (line,) = log()
    assert line.endswith(f"runs {layers} of {layers} quantized layers")
