"""Every format again, with its layers split between two ranks."""

import torch
import vllm_process
from vllm_experts import check_experts
from vllm_formats import EXPERT_FORMATS, FORMATS, WITH_BIASES
from vllm_gpt_oss import check_gpt_oss, write_gpt_oss
from vllm_layers import CHECKS


def check_on_rank(rank, folder, gpt_oss):
    vllm_process.start(rank, 2, folder / "store")
    torch.manual_seed(0)
    with vllm_process.configured():
        for name, format in FORMATS.items():
            for check in CHECKS:
                print(name, check.__name__)
                check(format)
    for expert_parallel in (False, True):
        for name, format in EXPERT_FORMATS.items():
            print(name, f"{expert_parallel=}")
            check_experts(format, expert_parallel, has_bias=name in WITH_BIASES)
        check_gpt_oss(folder, gpt_oss, expert_parallel)


def test_two_processes(tmp_path):
    torch.multiprocessing.spawn(check_on_rank, (tmp_path, write_gpt_oss(tmp_path)), nprocs=2)
