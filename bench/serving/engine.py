"""One vLLM engine, and the measurements that it can make of itself."""

import json
import os
import random
import statistics
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from bench.serving.models import LORA_RANK, cache_bytes_per_token

BATCHES = (1, 16, 64)
CONTEXT = 256
_STEPS, _SETTLING_STEPS = 64, 8
_LENGTH = CONTEXT + _STEPS + 32
_UNCAPTURED_CONTEXT = CONTEXT + 1  # The largest CUDA graph holds CONTEXT tokens.
_LONE_PROMPTS = 9
SPLIT_MODES = ("two-ranks", "expert-parallel")
_TAKEN_ON_REQUEST = ("modelopt-fp8",)
_QUESTIONS = {
    "What is the capital of France?": "Paris",
    "Which is the largest planet in the solar system?": "Jupiter",
}


@dataclass(frozen=True)
class Setup:
    """`kernels` is "mixgemm", "default" or one of vLLM's linear backends."""

    model: Path
    kernels: str
    mode: str = "eager"  # or "compiled", "lora", "batch-invariant", "text" or a split mode
    cache: Path | None = None
    options: dict[str, Any] = field(default_factory=dict)
    rank: int = 0

    def __str__(self) -> str:
        return f"{self.model.name}-{self.mode}-{self.kernels}"


class Engine:
    def __init__(self, setup: Setup) -> None:
        _set_environment(setup)
        from vllm import LLM, ModelRegistry

        config = json.loads((setup.model / "config.json").read_text())
        # Given the class, vLLM need not start another process to inspect it.
        (name,) = config["architectures"]
        ModelRegistry.register_model(name, ModelRegistry.models[name].load_model_cls())
        self.setup, self.vocabulary = setup, config["vocab_size"]
        options = {
            "skip_tokenizer_init": True,
            "max_model_len": _LENGTH,
            "max_num_seqs": max(BATCHES),
            "max_num_batched_tokens": 4096,
            "enable_prefix_caching": False,
            "gpu_memory_utilization": 0.01,  # The engines share the GPU.
            "kv_cache_memory_bytes": max(BATCHES) * _LENGTH * cache_bytes_per_token(config),
            "worker_extension_cls": "bench.serving.worker.Probe",
        }
        if setup.kernels not in ("mixgemm", "default"):
            options["linear_backend"] = setup.kernels
            if "num_experts_per_tok" in config:
                options["moe_backend"] = setup.kernels
        self.llm = LLM(str(setup.model), **options | _enter_mode(setup) | setup.options)

    def outputs(self) -> dict[str, Any]:
        """Log-probabilities of fixed prompts, at a small and a large M, and the tokens after."""
        (kernels,) = self.llm.collective_rpc("count_our_kernels")
        replies = [self._generate([(seed, 16)])[0] for seed in range(3)]
        replies += self._generate([(3, CONTEXT)])
        outputs = {
            "our_layers": self.llm.collective_rpc("count_our_layers")[0],
            "obstacles": self.llm.collective_rpc("list_obstacles")[0],
            "late_kernels": self.llm.collective_rpc("count_our_kernels")[0] - kernels,
            "logprobs": [value for reply in replies for value in _logprobs(reply)],
            "tokens": [list(reply.outputs[0].token_ids) for reply in replies],
        }
        if self.setup.mode == "batch-invariant":
            batch = self._generate([(seed, 16) for seed in range(max(BATCHES))])
            outputs["same_in_a_batch"] = all(
                (_logprobs(alone), alone.outputs[0].token_ids)
                == (_logprobs(among), among.outputs[0].token_ids)
                for alone, among in zip(replies[:3], batch, strict=False)
            )
        if self.setup.mode == "text":
            answers = outputs["answers"] = [self._answer(question) for question in _QUESTIONS]
            outputs["answers_right"] = all(map(str.__contains__, answers, _QUESTIONS.values()))
        return outputs

    def timing(self, batch: int) -> dict[str, float]:
        submitted, *times = self._decode(batch, _STEPS + _SETTLING_STEPS)
        steady = times[_SETTLING_STEPS:-2]
        figures = {
            "step_ms": 1e3 * (steady[-1] - steady[0]) / (len(steady) - 1),
            "graph_ms": self.probe("time_graph", batch),
            "first_token_ms": 1e3 * (times[0] - submitted),
        }
        if batch == 1:
            figures["first_token_ms"] = self._lone_first_token(CONTEXT)
            figures["uncaptured_first_token_ms"] = self._lone_first_token(_UNCAPTURED_CONTEXT)
        return figures

    def probe(self, method: str, batch: int) -> Any:
        """Calls the worker in the middle of a decode, when the graph's inputs are real."""
        for step, _ in enumerate(self._decode(batch, 32)):
            if step == _SETTLING_STEPS:
                (result,) = self.llm.collective_rpc(method, args=(batch,))
        return result

    def _lone_first_token(self, length: int) -> float:
        """The host takes most of this time, and varies, so one sample would say little."""
        runs = (list(self._decode(1, _SETTLING_STEPS, length)) for _ in range(_LONE_PROMPTS))
        return 1e3 * statistics.median(times[1] - times[0] for times in runs)

    def _answer(self, question: str) -> str:
        from transformers import AutoTokenizer

        tokenizer = AutoTokenizer.from_pretrained(self.setup.model)
        chat = [{"role": "user", "content": question}]
        prompt = tokenizer.apply_chat_template(chat, add_generation_prompt=True)["input_ids"]
        (reply,) = self.llm.generate({"prompt_token_ids": prompt}, _greedy(32), use_tqdm=False)
        return str(tokenizer.decode(list(reply.outputs[0].token_ids))).split(tokenizer.eos_token)[0]

    def _prompt(self, seed: int, length: int) -> dict[str, list[int]]:
        return {"prompt_token_ids": random.Random(seed).choices(range(self.vocabulary), k=length)}

    def _generate(self, prompts: list[tuple[int, int]]) -> list[Any]:
        from vllm.lora.request import LoRARequest

        adapter = LoRARequest("lora", 1, str(self.setup.model.with_name("lora")))
        return self.llm.generate(
            [self._prompt(*prompt) for prompt in prompts],
            _greedy(16, prompt_logprobs=1),
            use_tqdm=False,
            lora_request=adapter if self.setup.mode == "lora" else None,
        )

    def _decode(self, batch: int, steps: int, length: int = CONTEXT) -> Iterator[float]:
        """The time of submission, then that of each step which gives every request a token."""
        from vllm.sampling_params import RequestOutputKind

        engine, sampling = self.llm.llm_engine, _greedy(steps, output_kind=RequestOutputKind.DELTA)
        prompts = [self._prompt(seed, length) for seed in range(batch)]
        yield time.perf_counter()
        for seed, prompt in enumerate(prompts):
            engine.add_request(str(seed), prompt, sampling)
        while engine.has_unfinished_requests():
            if len(engine.step()) == batch:
                yield time.perf_counter()


def _greedy(tokens: int, **options: Any) -> Any:
    from vllm import SamplingParams

    return SamplingParams(
        temperature=0, max_tokens=tokens, ignore_eos=True, detokenize=False, **options
    )


def _logprobs(reply: Any) -> list[float]:
    pairs = zip(reply.prompt_token_ids[1:], reply.prompt_logprobs[1:], strict=True)
    return [top[token].logprob for token, top in pairs]


def _set_environment(setup: Setup) -> None:
    """Where mixgemm should be on by default it is left so, and a run then shows that it is."""
    os.environ.pop("MIXGEMM_VLLM", None)
    if setup.kernels != "mixgemm":
        os.environ["MIXGEMM_VLLM"] = "0"
    elif setup.model.name in _TAKEN_ON_REQUEST:
        os.environ["MIXGEMM_VLLM"] = "1"
    if setup.cache:
        os.environ["VLLM_CACHE_ROOT"] = str(setup.cache)
    if setup.mode == "batch-invariant":
        os.environ["VLLM_BATCH_INVARIANT"] = "1"


def _enter_mode(setup: Setup) -> dict[str, Any]:
    """Returns the mode's options for `LLM`."""
    if setup.mode == "compiled":
        return {"compilation_config": {"cudagraph_capture_sizes": [*BATCHES, CONTEXT]}}
    options: dict[str, Any] = {"enforce_eager": True}
    if setup.mode == "lora":
        options |= {"enable_lora": True, "max_lora_rank": LORA_RANK}
    if setup.mode == "text":  # SmolLM2's heads are 64 wide, and this backend takes any width.
        options["attention_backend"] = "TRITON_ATTN"
    if setup.mode in SPLIT_MODES:
        _join_ranks(setup)
        options |= {"tensor_parallel_size": 2, "disable_custom_all_reduce": True}
        options |= {"distributed_executor_backend": "external_launcher"}
        options["enable_expert_parallel"] = setup.mode == "expert-parallel"
    return options


def _join_ranks(setup: Setup) -> None:
    """NCCL refuses two ranks on one GPU, so they reduce through Gloo."""
    import torch
    from vllm.platforms import current_platform

    os.environ.update(RANK=str(setup.rank), LOCAL_RANK="0", WORLD_SIZE="2", VLLM_DISABLE_PYNCCL="1")
    for feature in (
        "ENABLE_V1_MULTIPROCESSING",
        "ALLREDUCE_USE_SYMM_MEM",
        "ALLREDUCE_USE_FLASHINFER",
    ):
        os.environ[f"VLLM_{feature}"] = "0"
    type(current_platform).dist_backend = "gloo"
    store = setup.model.with_name(f"{setup}.store")
    torch.distributed.init_process_group("gloo", store.as_uri(), world_size=2, rank=setup.rank)
