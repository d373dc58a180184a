"""An engine in a process of its own, so that its failure touches no other."""

import contextlib
import multiprocessing
import os
import signal
import time
import traceback
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from bench.serving.engine import Engine, Setup

# Importing vLLM takes longer than starting a small engine, so those share one import.
multiprocessing.set_forkserver_preload(["vllm.entrypoints.llm"])


class EngineProcess:
    """Once the engine has failed, or missed the deadline, every reply is None."""

    def __init__(self, setup: Setup, log: Path, deadline: float, *, is_small: bool) -> None:
        context: Any = multiprocessing.get_context("forkserver" if is_small else "spawn")
        self.setup, self.deadline = setup, deadline
        self._pipe, theirs = context.Pipe()
        self._process = context.Process(target=_serve, args=(setup, log, theirs))
        self._process.start()
        theirs.close()

    def send(self, method: str, *arguments: Any) -> None:
        with contextlib.suppress(OSError):
            self._pipe.send((method, arguments))

    def receive(self) -> Any:
        """The first reply is the seconds that starting took."""
        with contextlib.suppress(EOFError, OSError):
            if self._pipe.poll(max(self.deadline - time.monotonic(), 0)):
                return self._pipe.recv()
        self.stop()
        return None

    def call(self, method: str, *arguments: Any) -> Any:
        self.send(method, *arguments)
        return self.receive()

    def stop(self) -> None:
        if not self._pipe.closed:
            self._pipe.close()
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)
            self._process.kill()  # It may not have its own group yet.


def _serve(setup: Setup, log: Path, pipe: Connection) -> None:
    os.setsid()
    for stream in (1, 2):
        os.dup2(os.open(log, os.O_WRONLY | os.O_CREAT | os.O_APPEND), stream)
    start = time.perf_counter()
    engine = Engine(setup)
    pipe.send(time.perf_counter() - start)
    while True:
        method, arguments = pipe.recv()
        try:
            pipe.send(getattr(engine, method)(*arguments))
        except Exception:
            traceback.print_exc()
            pipe.send(None)
