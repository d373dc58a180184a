"""Times kernels as a model meets them: from CUDA graphs, on weights that are not in L2."""

import gc
import math
import random
import statistics
import time
from collections.abc import Hashable, Mapping, Sequence
from itertools import cycle, islice
from typing import NamedTuple, TypeVar

from mixgemm.tuning.recorders import Recorder, Step

COLD_BYTES = 160 << 20  # three times an H100's L2
MAX_COPIES = 4096  # bounds the graph for weights under 40 KB, which take a launch's time anyway
ROUNDS = 7
REPLAYS = 3
FEW_TOKENS = 256
FEWEST_SHORT_LAUNCHES = 16  # so that the gap between two replays counts for little
SPACERS = 200
SCREENING_ROUNDS = 3
UPLOAD_ALLOWANCE = 200.0  # microseconds that a graph's first replay may spend being uploaded

Key = TypeVar("Key", bound=Hashable)


class Times(NamedTuple):
    """Microseconds per launch."""

    chained: float
    isolated: float

    @property
    def both(self) -> float:
        """One figure to rank by, since one tile must serve both modes."""
        # On a GPU that others are using, taking off the spacer's time can leave nothing.
        return math.sqrt(self.chained * max(self.isolated, self.chained / 2))


class Graphs(NamedTuple):
    chained: Step
    isolated: Step
    launches: Sequence[Step]  # also keeps alive the arrays that the graphs point to


def count_copies(nbytes: int, cold_bytes: int = COLD_BYTES) -> int:
    """How many copies of a weight to cycle through, so that each has left L2 by its next turn."""
    return min(MAX_COPIES, max(2, -(-cold_bytes // max(1, nbytes))))


class Timer:
    """A contender is a sequence of calls, one for each cold copy of its weight.

    Chained, the launches follow each other directly and may overlap through PDL.
    Isolated, an ordinary kernel follows each, as in a model, and its own time is taken off.
    """

    def __init__(self, framework: Recorder) -> None:
        self.framework = framework
        self._spacers = self._capture([framework.spacer] * SPACERS)
        times = [self._median(self._spacers) for _ in range(ROUNDS)]
        self._spacer_time = statistics.median(times) / SPACERS

    def capture(self, calls: Sequence[Step], m: int) -> Graphs:
        passes = -(-FEWEST_SHORT_LAUNCHES // len(calls)) if m <= FEW_TOKENS else 1
        chained = [*calls] * passes
        isolated = [step for call in chained for step in (call, self.framework.spacer)]
        return Graphs(self._capture(chained), self._capture(isolated), chained)

    def compare(self, contenders: Mapping[Key, Graphs]) -> dict[Key, Times]:
        """Medians over shuffled rounds, so that power throttling falls on every contender alike."""
        samples: dict[Key, tuple[list[float], list[float]]] = {key: ([], []) for key in contenders}
        turns = [
            (replay, len(graphs.launches), times)
            for key, graphs in contenders.items()
            for replay, times in zip((graphs.chained, graphs.isolated), samples[key], strict=True)
        ]
        for seed in range(ROUNDS):
            random.Random(seed).shuffle(turns)
            for replay, launches, times in turns:
                times.append(self._median(replay) / launches)
        return {
            key: Times(statistics.median(chained), statistics.median(isolated) - self._spacer_time)
            for key, (chained, isolated) in samples.items()
        }

    def screen(self, contenders: Mapping[Key, Sequence[Step]], m: int) -> dict[Key, float]:
        """Rough microseconds per launch, midway between the modes, to choose what to `compare`."""
        copies = min(map(len, contenders.values()))
        pairs = max(1, min(8, copies * FEW_TOKENS // (6 * max(m, FEW_TOKENS))))
        replays = {}
        for turn, (key, calls) in enumerate(contenders.items()):
            first = 2 * pairs * turn % len(calls)  # each takes up the cycle where the last left it
            launches = list(islice(cycle(calls), first, first + 2 * pairs))
            steps = zip(launches[::2], launches[1::2], cycle([self.framework.spacer]))
            replays[key] = self._capture([call for step in steps for call in step])
        best = dict.fromkeys(replays, math.inf)
        for _ in range(SCREENING_ROUNDS):
            times = self.framework.microseconds(self._spacers, list(replays.values()))
            best |= {key: min(best[key], time) for key, time in zip(replays, times, strict=True)}
            hopeless = 2 * min(best.values()) + UPLOAD_ALLOWANCE
            replays = {key: replay for key, replay in replays.items() if best[key] < hopeless}
        return {key: (time / pairs - self._spacer_time) / 2 for key, time in best.items()}

    def _median(self, replay: Step) -> float:
        return statistics.median(self.framework.microseconds(replay, [replay] * REPLAYS))

    def _capture(self, calls: Sequence[Step]) -> Step:
        collecting = gc.isenabled()
        gc.disable()  # destroying an old graph would invalidate the capture
        try:
            return self.framework.capture(calls)
        finally:
            if collecting:
                gc.enable()


def wall_microseconds(call: Step, seconds: float = 0.5) -> float:
    """The median time of a blocking call, repeated for about `seconds` after one warm-up."""
    call()
    times: list[float] = []
    deadline = time.perf_counter() + seconds
    while not times or time.perf_counter() < deadline:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return 1e6 * statistics.median(times)
