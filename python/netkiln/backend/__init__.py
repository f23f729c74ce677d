"""The back end of `torch.compile`, which PyTorch finds through an entry point."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from netkiln.backend.dispatch import CompiledGraph
from netkiln.support import quoted, require

_OPTIONS = "tuned", "winograd"


def compile_graph(
    graph: Any, examples: Sequence[Any], *, options: Mapping[str, bool] = {}, mode: str = "default"
) -> Callable[..., Any]:
    """Every mode gives the same code. The graph is compiled when it is first called."""
    unknown = options.keys() - {*_OPTIONS}
    require(not unknown, f"there is no option {quoted(unknown)}, only {quoted(_OPTIONS)}")
    return CompiledGraph(graph, examples, options).__call__
