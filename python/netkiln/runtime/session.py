"""Runs artifacts. Needs only NumPy and IREE's runtime."""

import threading
import weakref
from collections.abc import Mapping
from pathlib import Path
from typing import Self

from numpy.typing import ArrayLike

from netkiln.artifact.record import DEFAULT_SEED
from netkiln.artifact.signature import ENTRY_POINT, choose_entry_point
from netkiln.artifact.vmfb import Artifact, load_artifact
from netkiln.runtime.executor import Executor
from netkiln.runtime.workers import MOST_WORKERS, after_fork
from netkiln.support import Array, NetkilnError, TensorSpec, concerning
from netkiln.support.errors import whole_number
from netkiln.support.files import PathLike, as_path

_LARGEST_SEED = 2**64 - 1


class Session:
    """A loaded artifact. Threads may share one: their calls take turns.

    On a CPU, one call uses `threads` workers; the default is one per physical core that the process
    may use. A model too small to gain from them runs on the caller's thread. For a Vulkan or CUDA
    artifact, `gpu` is the device's number in the list of `netkiln targets`. A model's random
    operators draw anew on each run, and one `seed` always gives the same series of runs.
    """

    def __init__(
        self,
        artifact: PathLike | Artifact,
        *,
        threads: int | None = None,
        gpu: int = 0,
        seed: int = DEFAULT_SEED,
    ) -> None:
        if threads is not None:
            threads = whole_number(threads, "threads", 1, MOST_WORKERS)
        gpu, seed = whole_number(gpu, "gpu", 0), whole_number(seed, "seed", 0, _LARGEST_SEED)
        source = artifact if isinstance(artifact, Artifact) else as_path(artifact, "an artifact")
        loaded = load_artifact(source)
        with concerning(source if isinstance(source, Path) else "the artifact"):
            self._executor: Executor | None = Executor(loaded, threads, gpu, seed)
        self._entry_points = loaded.record.entry_points
        self._lock = threading.Lock()
        _SESSIONS.add(self)

    @property
    def inputs(self) -> dict[str, TensorSpec]:
        return dict(self._entry_points[ENTRY_POINT].inputs)

    @property
    def outputs(self) -> dict[str, TensorSpec]:
        return self._entry_points[ENTRY_POINT].largest_outputs

    @property
    def input_choices(self) -> list[dict[str, TensorSpec]]:
        """Every set of inputs that `run` takes. `inputs` and `outputs` are those of the first."""
        return [dict(signature.inputs) for signature in self._entry_points.values()]

    def run(
        self, feeds: Mapping[str, ArrayLike], *, out: Mapping[str, Array] | None = None
    ) -> dict[str, Array]:
        """Computes the outputs, in the model's order. The caller owns the arrays.

        `out` has arrays to fill, for some outputs or all, and the result then holds those. On a
        CPU, an input that is aligned as `TensorSpec.empty` makes it is read where it lies.
        """
        function = choose_entry_point(self._entry_points, feeds)
        signature = self._entry_points[function]
        arguments = signature.arguments(feeds)
        with self._lock:
            results = self._open_executor().call(function, arguments, out)
        return signature.named_outputs(results)

    def reset(self, *, seed: int | None = None) -> None:
        """Starts the model's state and its random numbers again, as in a new session."""
        seed = None if seed is None else whole_number(seed, "seed", 0, _LARGEST_SEED)
        with self._lock:
            self._open_executor().reset(seed)

    def _open_executor(self) -> Executor:
        if self._executor is None:
            raise NetkilnError("the session is closed")
        return self._executor

    def close(self) -> None:
        """Releases the worker threads and memory now, rather than at garbage collection."""
        with self._lock:
            self._executor = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


_SESSIONS: weakref.WeakSet[Session] = weakref.WeakSet()


def _notice_fork() -> None:
    for session in _SESSIONS:
        was_running, session._lock = session._lock.locked(), threading.Lock()
        if session._executor is not None:
            session._executor.notice_fork(was_running=was_running)


after_fork(_notice_fork)
