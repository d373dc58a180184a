"""The timer's arithmetic, on a pretend GPU whose clock the calls advance."""

from functools import partial

import pytest

from mixgemm.tuning.recorders import Recorder
from mixgemm.tuning.timer import COLD_BYTES, Timer, Times, count_copies


class Clock(Recorder):
    """A product takes one microsecond more after a spacer than after another product."""

    def __init__(self):
        self.now, self.after_spacer, self.log = 0.0, False, []

    def product(self, name, microseconds):
        self.now += microseconds + self.after_spacer
        self.after_spacer = False
        self.log.append(name)

    def normal(self, shape, dtype):
        raise NotImplementedError

    def spacer(self):
        self.now += 1.5
        self.after_spacer = True

    def capture(self, calls):
        return lambda: [call() for call in calls]

    def _record(self):
        return Event(self.now)

    def _milliseconds(self, start, end):
        return (end - start) / 1e3


class Event(float):
    def synchronize(self):
        pass


@pytest.fixture
def clock():
    return Clock()


def test_the_spacers_own_time_is_taken_off(clock):
    timer = Timer(clock)
    graphs = {us: timer.capture([partial(clock.product, us, us)] * 3, m=1) for us in (4, 9)}
    assert timer.compare(graphs) == {4: pytest.approx((4, 5)), 9: pytest.approx((9, 10))}


@pytest.mark.parametrize(("m", "passes"), [(1, 6), (256, 6), (257, 1)])
def test_a_graph_runs_whole_passes_through_the_copies(clock, m, passes):
    Timer(clock).capture([partial(clock.product, copy, 1) for copy in "abc"], m).chained()
    assert "".join(clock.log) == "abc" * passes


def test_contenders_take_turns_in_changing_order(clock):
    timer = Timer(clock)
    timer.compare({name: timer.capture([partial(clock.product, name, 1)], 999) for name in "abc"})
    turns = "".join(clock.log[::4])
    rounds = [turns[start : start + 6] for start in range(0, len(turns), 6)]
    assert [sorted(order) for order in rounds] == [list("aabbcc")] * 7
    assert len(set(rounds)) > 4


def test_screening_lies_between_the_modes_and_drops_the_hopeless(clock):
    times = Timer(clock).screen({us: [partial(clock.product, us, us)] * 2 for us in (4, 900)}, m=1)
    assert times == {4: pytest.approx(4.5), 900: pytest.approx(900.5)}
    assert (clock.log.count(4), clock.log.count(900)) == (6, 2)


@pytest.mark.parametrize("nbytes", [65536, 1_000_001, COLD_BYTES, 3 * COLD_BYTES])
def test_copies_outgrow_the_cache(nbytes):
    assert count_copies(nbytes) >= 2
    assert count_copies(nbytes) * nbytes >= 160 << 20


def test_ranking_survives_a_disturbed_spacer():
    assert Times(4, 9).both == 6
    assert 0 < Times(4, -30).both < Times(5, -40).both
