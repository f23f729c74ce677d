"""Runs artifacts. Needs only NumPy and IREE's runtime."""

import threading
from collections.abc import Mapping
from pathlib import Path
from typing import Self

from numpy.typing import ArrayLike

from netkiln._artifact import Artifact, read_record
from netkiln._errors import NetkilnError, concerning, require
from netkiln._executor import Executor
from netkiln._files import PathLike
from netkiln._signature import ENTRY_POINT, choose_entry_point
from netkiln._specs import Array, TensorSpec

_MOST_THREADS = 64  # IREE's limit on the workers of one executor


class Session:
    """A loaded artifact. Threads may share one: their calls take turns.

    On a CPU, one call uses `threads` workers; the default is one per physical core. A model too
    small to gain from them runs on the caller's thread. For a Vulkan or CUDA artifact, `gpu` is the
    device's number in the list of `netkiln targets`.
    """

    def __init__(
        self, artifact: PathLike | Artifact, *, threads: int | None = None, gpu: int = 0
    ) -> None:
        require(
            threads is None or (isinstance(threads, int) and 1 <= threads <= _MOST_THREADS),
            f"threads must be a whole number from 1 to {_MOST_THREADS}, not {threads!r}",
        )
        source = artifact if isinstance(artifact, Artifact) else Path(artifact)
        record = read_record(source)
        with concerning(source if isinstance(source, Path) else "the artifact"):
            self._executor: Executor | None = Executor(source, record, threads, gpu)
        self._entry_points = record.entry_points
        self._lock = threading.Lock()

    @property
    def inputs(self) -> dict[str, TensorSpec]:
        return dict(self._entry_points[ENTRY_POINT].inputs)

    @property
    def outputs(self) -> dict[str, TensorSpec]:
        return dict(self._entry_points[ENTRY_POINT].outputs)

    @property
    def input_choices(self) -> list[dict[str, TensorSpec]]:
        """Every set of inputs that `run` takes. `inputs` and `outputs` are those of the first."""
        return [dict(signature.inputs) for signature in self._entry_points.values()]

    def run(self, feeds: Mapping[str, ArrayLike]) -> dict[str, Array]:
        """Computes the outputs, in the model's order. The caller owns the arrays."""
        function = choose_entry_point(self._entry_points, feeds)
        signature = self._entry_points[function]
        arguments = signature.arguments(feeds)
        with self._lock:
            results = self._open_executor().call(function, arguments, signature.result_specs)
        return signature.named_outputs(results)

    def reset(self) -> None:
        """Returns a model that keeps state between runs to its initial state."""
        with self._lock:
            self._open_executor().reset()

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
