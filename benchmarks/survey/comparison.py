"""A table in which each row compares ntnindex with the fastest of several peers."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from benchmarks.harness import Table, Timing, time_alternately
from ntnindex import _native

Workload = Callable[[], Any]
_MIN_ROUND_SECONDS = 0.02  # a shorter workload is repeated within each round


class ComparisonTable(Table):
    def __init__(self, title: str) -> None:
        columns = ["", "fastest peer", "peer", "ntnindex", "speedup", "accuracy: peer, ntnindex"]
        super().__init__(f"{title} ({_native.get_isa()})", columns)

    def compare(
        self,
        label: str,
        own_workload: Workload,
        peers: Mapping[str, Workload],
        format_accuracy: Callable[[Any], str] | None = None,
        round_count: int = 3,
        item_count: int = 1,
    ) -> tuple[Any, Any]:
        """Print the times divided by `item_count`; return the fastest peer's result and ntnindex's.

        With a `round_count` of 1, each workload runs exactly once.
        """
        workloads = {"ntnindex": own_workload, **peers}
        timings = time_alternately(workloads, 1)
        call_counts = {name: int(_MIN_ROUND_SECONDS / t.seconds) + 1 for name, t in timings.items()}
        loops = {
            name: partial(_repeat_call, workloads[name], call_counts[name]) for name in timings
        }
        for name, (seconds, result) in time_alternately(loops, round_count - 1).items():
            timings[name] = Timing(min(timings[name].seconds, seconds / call_counts[name]), result)
        fastest_peer = min(peers, key=lambda name: timings[name].seconds)
        peer_timing, own_timing = compared = timings[fastest_peer], timings["ntnindex"]
        self.print_row(
            label,
            fastest_peer,
            *(_format_duration(timing.seconds / item_count) for timing in compared),
            f"{peer_timing.seconds / own_timing.seconds:.1f}×",
            ", ".join(format_accuracy(t.result) for t in compared) if format_accuracy else "",
        )
        return peer_timing.result, own_timing.result


def _repeat_call(workload: Workload, call_count: int) -> Any:
    return [workload() for _ in range(call_count)][-1]


def _format_duration(seconds: float) -> str:
    unit, scale = ("s", 1) if seconds >= 1 else ("ms", 1e3) if seconds >= 1e-3 else ("µs", 1e6)
    return f"{seconds * scale:.3g} {unit}"
