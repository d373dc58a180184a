"""Capturing a function as a CUDA graph."""

# mypy: allow-untyped-calls

import functools
import importlib.util
import threading
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from mixgemm.torch.decoding.tracing import NotReplayableError


class Streams(NamedTuple):
    main: Any
    side: Any


@functools.cache
def streams_of(device: torch.device) -> Streams:
    """Every capture uses the same two, because cuBLAS keeps a workspace for each stream."""
    return Streams(*(torch.get_device_module(device).Stream() for _ in Streams._fields))


def replayable(function: Callable[[], Any], device: torch.device) -> tuple[Callable[[], Any], Any]:
    """A graph's `replay` and the result that it overwrites; on the CPU, `function` and None."""
    if device.type != "cuda":
        return function, None
    graph, stream = torch.cuda.CUDAGraph(), streams_of(device).main
    stream.wait_stream(torch.cuda.current_stream())
    try:
        with torch.cuda.stream(stream):
            _warm_up(function)
    finally:
        torch.cuda.synchronize()
    with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
        result = function()
    return graph.replay, result


def _warm_up(function: Callable[[], Any]) -> None:
    """Compiles the kernels. Also looks for a wait inside an op, which would spoil a capture."""
    mode, waiting = torch.cuda.get_sync_debug_mode(), set()

    def note(message: Warning | str, *_: Any, **__: Any) -> None:
        if "called a synchronizing" in str(message):
            waiting.add(threading.current_thread())

    with warnings.catch_warnings():
        warnings.simplefilter("always")
        warnings.showwarning = note
        torch.cuda.set_sync_debug_mode("warn")
        try:
            function()
        finally:
            torch.cuda.set_sync_debug_mode(mode)
    if threading.current_thread() in waiting:
        raise NotReplayableError("an op of its step waits for the GPU")


def fused_operations(device: torch.device) -> Any:
    """The Triton kernels, or None without a GPU or a Triton that has PDL."""
    try:
        if device.type != "cuda" or not importlib.util.find_spec("triton.language.extra.cuda.gdc"):
            return None
    except ImportError:
        return None
    from mixgemm.torch.decoding import triton_operations

    return triton_operations
