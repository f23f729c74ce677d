"""One compilation of a graph, with some of its operands compiled in."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from netkiln.backend.cache import session_for
from netkiln.backend.capture import NOTHING, Capture, like
from netkiln.dialect import ops
from netkiln.dialect.walking import operations
from netkiln.importers import Request, import_model
from netkiln.live.programs import archived
from netkiln.live.running import pytorch_failing
from netkiln.live.tensors import as_array
from netkiln.pipelines import Options
from netkiln.runtime.workers import MOST_WORKERS
from netkiln.support import require

_REQUEST = Request(Path("torch.compile"), None, {}, (), {}, format="export")


class StateError(Exception):
    """The graph changes operands that were to be compiled in. It has their positions."""


class Code:
    def __init__(
        self,
        graph: Any,
        operands: Sequence[Any],
        fixed: Mapping[int, Any],
        sizes: Mapping[int, tuple[int, int]],
        open_axes: Mapping[int, Any],
        options: Options,
    ) -> None:
        """The operands that are neither `fixed` nor `sizes` are fed. All go by position."""
        self._fed = [at for at in range(len(operands)) if at not in {*fixed, *sizes}]
        self._blank = {} if self._fed else {NOTHING: torch.zeros(())}
        axes = {f"{at}": open_axes.get(at) for at in self._fed} | dict.fromkeys(self._blank)
        with pytorch_failing("export its graph"), torch.inference_mode(False), torch.no_grad():
            capture = Capture(graph, fixed, sizes)
            examples = {f"{at}": like(operands[at]) for at in self._fed} | self._blank
            with torch.autocast("cpu", enabled=False):  # an export sees only one within it
                exported = torch.export.export(capture, (examples,), dynamic_shapes=(axes,))
        self._notes = capture.notes
        if state := fixed.keys() & self._notes.changed:
            raise StateError(*state)
        request = replace(_REQUEST, contents=archived(exported), input_names=tuple(examples))
        program = import_model(request).program
        self._is_random = any(op.name == ops.Seed.mnemonic for op in operations(program.main))
        self._session = session_for(program, options, min(torch.get_num_threads(), MOST_WORKERS))

    def run(self, operands: Sequence[Any]) -> list[Any]:
        feeds = {f"{at}": as_array(operands[at]) for at in self._fed}
        for at in self._notes.changed:
            tensors = (x for place, x in enumerate(operands) if place != at and torch.is_tensor(x))
            arrays = (x for name, x in feeds.items() if name != f"{at}")
            is_shared = any(torch._C._is_alias_of(operands[at], x) for x in tensors)
            is_shared |= any(np.may_share_memory(feeds[f"{at}"], x) for x in arrays)
            require(
                not is_shared, "it changes a tensor that shares memory with another; clone() it"
            )
        if self._is_random:
            self._session.reset(seed=int(torch.randint(2**62, ())))
        return self._notes.rebuilt(operands, [*self._session.run(feeds | self._blank).values()])
