"""Two gloo processes, each running this file as a script, check their shards against the whole."""

import os
import subprocess
import sys


def test_two_processes_match_the_unsharded_layers(tmp_path):
    loopback = {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    commands = (
        [sys.executable, __file__, str(rank), (tmp_path / "store").as_uri()] for rank in (0, 1)
    )
    processes = [subprocess.Popen(command, env=os.environ | loopback) for command in commands]
    try:
        assert [process.wait(timeout=120) for process in processes] == [0, 0]
    finally:
        for process in processes:
            process.kill()


def check_layers(rank, store):
    sys.modules["transformers"] = None  # the layers must work without it
    import torch

    # This module's functions take the default group as a default argument. Imported after the
    # group is made, they would keep gloo's threads running, which can abort the process at exit.
    import torch.distributed.nn
    from torch import distributed

    import mixgemm as mg
    from mixgemm.torch import ColumnParallelLinear, QuantLinear, RowParallelLinear

    def random_layer(n, k, act_order):
        weight = mg.QuantizedWeight.from_codes(
            torch.randint(16, (n, k), dtype=torch.uint8),
            0.05 * torch.rand(n, -(-k // 32)),
            bits=4,
            group_size=32,
            group_index=torch.randperm(k) // 32 if act_order else None,
        )
        return weight, torch.randn(n)

    def assert_same(sharded, whole, x):
        upstream = torch.randn_like(whole)
        gradients = (
            torch.autograd.grad(y, x, upstream, retain_graph=True) for y in (sharded, whole)
        )
        torch.testing.assert_close(sharded, whole)
        torch.testing.assert_close(*gradients)

    distributed.init_process_group("gloo", store, rank=rank, world_size=2)
    torch.manual_seed(0)
    for act_order in (False, True):
        # 75 divides unevenly, and the cut falls inside a group.
        up, down = random_layer(75, 64, act_order), random_layer(64, 75, act_order)
        x = torch.randn(2, 3, 64, requires_grad=True)
        hidden = QuantLinear(*up)(x, activation="silu")
        whole = QuantLinear(*down)(hidden, residual=x)

        part = ColumnParallelLinear(*up)(x, activation="silu")
        assert part.shape == (2, 3, 38 - rank)
        assert_same(RowParallelLinear(*down)(part, residual=x), whole, x)
        gathered = ColumnParallelLinear(*up, gather_output=True)(x, activation="silu")
        assert_same(gathered, hidden, x)
        row = RowParallelLinear(*down, input_is_parallel=False)
        assert_same(row(hidden, residual=x), whole, x)

        narrow = hidden.bfloat16()  # partial sums in bfloat16 would move about half of these
        assert (row(narrow) != QuantLinear(*down)(narrow)).float().mean() < 0.01

    # A gloo thread needs the GIL to free its last tensor, and PyTorch 2.6 holds the GIL while a
    # group's destructor joins those threads. The backend's own destructor releases it, so the
    # backend must be the last to go.
    backend = distributed.group.WORLD._get_backend(torch.device("cpu"))
    distributed.destroy_process_group()
    del backend


if __name__ == "__main__":
    check_layers(int(sys.argv[1]), sys.argv[2])
