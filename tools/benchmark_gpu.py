"""Times GPU artifacts beside PyTorch, and compares their outputs. `pack.py --benchmark` runs it."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import torch

import netkiln
from gpu_networks import BATCHES, NETWORKS, build_network, feeds_for
from netkiln.support import Array
from timing import interleaved_medians

_TOLERANCES = {"f32": 1e-4, "f16": 1e-2, "bf16": 5e-2}  # of the largest output
_WARM_UPS = 3


def _eager(network: torch.nn.Module, dtype: torch.dtype, *arrays: Array) -> Array:
    inputs = (torch.from_numpy(array).cuda() for array in arrays)
    result = network(*(x.to(dtype) if x.is_floating_point() else x for x in inputs))
    return np.asarray(result.float().cpu())


def _as_cuda_graph(network: torch.nn.Module, *arrays: Array) -> Callable[[], Array]:
    inputs, graph = [torch.from_numpy(array).cuda() for array in arrays], torch.cuda.CUDAGraph()
    for _ in range(_WARM_UPS):
        network(*inputs)
    with torch.cuda.graph(graph):
        result = network(*inputs)

    def replay() -> Array:
        for input, array in zip(inputs, arrays, strict=True):
            input.copy_(torch.from_numpy(array))
        graph.replay()
        return np.asarray(result.cpu())

    return replay


def race(folder: Path, seconds: float) -> bool:
    """Returns whether all outputs are right."""
    torch.backends.cudnn.allow_tf32 = False  # float32, as in the artifacts
    torch.set_grad_enabled(False)
    print(f"PyTorch {torch.__version__} on {torch.cuda.get_device_name()}")
    is_right = True
    for name in NETWORKS:
        singles, halves = build_network(name).cuda(), build_network(name).cuda().half()
        sessions = {path.stem: netkiln.Session(path) for path in sorted((folder / name).iterdir())}
        for feeds in map(partial(feeds_for, name), BATCHES):
            peers: dict[str, Callable[[], Array]] = {
                "eager": partial(_eager, singles, torch.float32, *feeds.values()),
                "graph": _as_cuda_graph(singles, *feeds.values()),
                "eager f16": partial(_eager, halves, torch.float16, *feeds.values()),
            }
            ours = {label: partial(session.run, feeds) for label, session in sessions.items()}
            times, expected = interleaved_medians({**peers, **ours}, seconds), peers["eager"]()
            print(
                f"{name}, batch {len(expected)}:",
                *(f"{p} {times[p] * 1000:.2f} ms," for p in peers),
            )
            for label, run in ours.items():
                (result,) = run().values()
                error = np.abs(result - expected).max() / np.abs(expected).max()
                is_right &= bool(error <= _TOLERANCES[label.split()[-1]])
                ratios = (f"{times[label] / times[peer]:.2f} of {peer}," for peer in peers)
                print(f"  {label}: {times[label] * 1000:.2f} ms,", *ratios, f"error {error:.0e}")
    return is_right
