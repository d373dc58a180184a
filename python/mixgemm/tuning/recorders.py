"""What the timer needs of PyTorch or CuPy: random arrays, CUDA graphs and events."""

import importlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

Step = Callable[[], object]


class Recorder(ABC):
    """Works on the framework's current GPU."""

    name: str
    default_dtype: str

    @abstractmethod
    def normal(self, shape: tuple[int, ...], dtype: str) -> Any:
        """Standard normal values, made on the GPU."""

    @abstractmethod
    def spacer(self) -> None:
        """Launches a tiny ordinary kernel, one that takes no part in PDL."""

    @abstractmethod
    def capture(self, calls: Sequence[Step]) -> Step:
        """Runs the first call, then captures them all; returns what replays the graph.

        Graphs share the memory of their results, so they must be replayed one at a time.
        """

    @abstractmethod
    def _record(self) -> Any:
        """An event on the current stream."""

    @abstractmethod
    def _milliseconds(self, start: Any, end: Any) -> float: ...

    def microseconds(self, lead: Step, replays: Sequence[Step]) -> list[float]:
        """The time of each replay. `lead` is untimed, and lets the host get ahead of the GPU."""
        events = []
        for replay in (lead, *replays):
            replay()
            events.append(self._record())
        events[-1].synchronize()
        return [1e3 * self._milliseconds(start, end) for start, end in pairwise(events)]


class Torch(Recorder):
    name = "torch"
    default_dtype = "bfloat16"

    def __init__(self) -> None:
        self._torch = importlib.import_module("torch")
        if not self._torch.cuda.is_available():
            raise ImportError("PyTorch sees no GPU")
        self._stream = self._torch.cuda.Stream()
        self._generator = self._torch.Generator("cuda")  # leaves the caller's sequence alone
        self._data = self._torch.zeros(1024, device="cuda")
        self._pool_owner: Any = None  # a pool lives only as long as one of its graphs

    def normal(self, shape: tuple[int, ...], dtype: str) -> Any:
        kind = getattr(self._torch, dtype)
        return self._torch.randn(shape, dtype=kind, device="cuda", generator=self._generator)

    def spacer(self) -> None:
        self._data.neg_()

    def capture(self, calls: Sequence[Step]) -> Step:
        cuda = self._torch.cuda
        graph = cuda.CUDAGraph()
        cuda.synchronize()
        with cuda.stream(self._stream):
            calls[0]()
            cuda.synchronize()
            owner, self._pool_owner = self._pool_owner, None  # a failed capture spoils its pool
            pool = None if owner is None else owner.pool()
            graph.capture_begin(pool=pool, capture_error_mode="thread_local")
            try:
                for call in calls:
                    call()
            finally:
                graph.capture_end()
        self._pool_owner = graph if owner is None else owner
        replay: Step = graph.replay
        return replay

    def _record(self) -> Any:
        event = self._torch.cuda.Event(enable_timing=True)
        event.record()
        return event

    def _milliseconds(self, start: Any, end: Any) -> float:
        return float(start.elapsed_time(end))


class CuPy(Recorder):
    name = "cupy"
    default_dtype = "float16"

    def __init__(self) -> None:
        self._cupy = importlib.import_module("cupy")
        # CuPy pools memory by stream, so no array made elsewhere can land on a graph's results.
        self._stream = self._cupy.cuda.Stream(non_blocking=True)
        self._generator = self._cupy.random.default_rng(0)
        self._data = self._cupy.zeros(1024, "float32")
        self.spacer()  # compiles it, which a capture would not allow

    def normal(self, shape: tuple[int, ...], dtype: str) -> Any:
        importlib.import_module("ml_dtypes")  # teaches NumPy the name bfloat16
        return self._generator.standard_normal(shape, dtype="float32").astype(dtype)

    def spacer(self) -> None:
        self._cupy.negative(self._data, out=self._data)

    def capture(self, calls: Sequence[Step]) -> Step:
        self._cupy.cuda.Device().synchronize()
        with self._stream:
            calls[0]()
            self._stream.synchronize()
            self._stream.begin_capture()
            try:
                for call in calls:
                    call()
            finally:
                graph = self._stream.end_capture()
        replay: Step = graph.launch
        return replay

    def _record(self) -> Any:
        return self._cupy.cuda.get_current_stream().record()

    def _milliseconds(self, start: Any, end: Any) -> float:
        return float(self._cupy.cuda.get_elapsed_time(start, end))


FRAMEWORKS: dict[str, Callable[[], Recorder]] = {"torch": Torch, "cupy": CuPy}


def find_framework(name: str | None = None) -> Recorder:
    """The named framework, or else the first that is installed with GPU support."""
    reasons = []
    for candidate in [name] if name else FRAMEWORKS:
        try:
            return FRAMEWORKS[candidate]()
        except ImportError as error:
            reasons.append(str(error).strip().splitlines()[0])
    raise ImportError(
        f"timing on the GPU needs PyTorch or CuPy ({'; '.join(reasons)}): "
        "pip install torch, or cupy-cuda12x or cupy-cuda13x"
    )
