"""Times contenders against each other on a noisy machine."""

import statistics
import time
from collections.abc import Callable, Mapping

_CALLS_PER_TURN = 3
_WARMING_SECONDS = 0.02


def interleaved_medians(
    contenders: Mapping[str, Callable[[], object]], seconds: float
) -> dict[str, float]:
    """Median seconds per call. Contenders take turns, so that noise reaches all of them alike."""
    samples: dict[str, list[float]] = {name: [] for name in contenders}
    deadline = time.perf_counter() + seconds
    while time.perf_counter() < deadline or not all(samples.values()):
        for name, call in contenders.items():
            warm = time.perf_counter() + _WARMING_SECONDS
            while time.perf_counter() < warm:
                call()  # takes the caches back, while the last contender's threads go to sleep
            for _ in range(_CALLS_PER_TURN):
                start = time.perf_counter()
                call()
                samples[name].append(time.perf_counter() - start)
    return {name: statistics.median(times) for name, times in samples.items()}
