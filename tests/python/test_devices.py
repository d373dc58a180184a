"""Which GPU is chosen, and which are refused, given what the driver reports."""

import sys
from types import SimpleNamespace

import pytest

from mixgemm.arrays import devices


@pytest.fixture
def machine(monkeypatch):
    def install(capability=90, driver=12080, compiler=12080):
        reports = SimpleNamespace(
            driver_version=lambda: driver,
            runtime_version=lambda: compiler,
            compute_capability=lambda device: capability,
            device_count=lambda: 2,
            current_device=lambda: 1,
        )
        monkeypatch.setattr(devices, "native", lambda: reports)

    for name in "driver_problem", "gpu_problem":  # These remember the real machine.
        monkeypatch.setattr(devices, name, getattr(devices, name).__wrapped__)
    return install


@pytest.mark.parametrize("capability", [100, 120])
def test_a_driver_too_old_for_the_ptx_is_named(machine, capability):
    machine(capability, driver=12080, compiler=12090)
    with pytest.raises(RuntimeError, match=r"PTX, which is from CUDA 12\.9, .* only CUDA 12\.8"):
        devices.resolve_device("cuda:0")


@pytest.mark.parametrize(("capability", "driver"), [(89, 12040), (90, 12040), (120, 12090)])
def test_compiled_code_or_a_recent_driver_is_enough(machine, capability, driver):
    machine(capability, driver, compiler=12090)
    assert devices.resolve_device("cuda:0") == 0


@pytest.mark.parametrize("device", ["auto", "cuda"])
@pytest.mark.parametrize(("initialized", "expected"), [(True, 0), (False, 1)])
def test_the_current_gpu_is_pytorchs(machine, monkeypatch, device, initialized, expected):
    machine()
    cuda = SimpleNamespace(is_initialized=lambda: initialized, current_device=lambda: 0)
    monkeypatch.setitem(sys.modules, "torch", SimpleNamespace(cuda=cuda))
    assert devices.resolve_device(device) == expected
