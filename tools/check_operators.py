"""Checks PyTorch's operators on the samples of its own test suite, in both forms of an export.

It needs PyTorch and expecttest. A refusal is counted, and a wrong result or a crash fails the run.
"""

import argparse
import itertools
import sys
import tempfile
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils import _pytree as pytree

import netkiln
from netkiln.importers.export.signatures import signatures

_TYPES = torch.float32, torch.int64, torch.bool
_UNDEFINED = "empty", "resize"  # they leave memory as they find it


class _Samples(torch.nn.Module):  # type: ignore[misc]
    """Exporting takes long, so one module has all of an operator's samples as its outputs."""

    def __init__(self, operator: Any, samples: Sequence[Any]) -> None:
        super().__init__()
        self._operator = operator
        self._leaves, self._nesting = pytree.tree_flatten(
            [(x.input, x.args, x.kwargs) for x in samples]
        )

    def examples(self) -> list[Any]:
        return [x.detach().clone() for x in self._leaves if torch.is_tensor(x)]

    def forward(self, x: list[Any]) -> dict[str, Any]:
        given, results = iter(x), dict[str, Any]()
        calls = self._nesting.unflatten(
            next(given) if torch.is_tensor(y) else y for y in self._leaves
        )
        for at, (first, others, named) in enumerate(calls):
            leaves = pytree.tree_leaves(self._operator(first, *others, **named))
            results |= {f"{at}.{n}": _real(y) for n, y in enumerate(leaves) if torch.is_tensor(y)}
        return results


def _real(x: Any) -> Any:
    return torch.view_as_real(x.resolve_conj()) if x.is_complex() else x


def _results(program: Any, module: _Samples) -> Any:
    """A decomposition may differ from eager PyTorch, and an export may fail its own assertions."""
    try:
        return program.module()(module.examples())
    except Exception:
        return {}


def _verdicts(program: Any, module: _Samples, compiles: bool) -> Iterator[tuple[str, str]]:
    feeds = {f"x_{at}": x.numpy() for at, x in enumerate(module.examples())}
    with tempfile.TemporaryDirectory() as folder:
        torch.export.save(program, path := Path(folder, "model.pt2"))
        for name, expected in _results(program, module).items():
            try:
                model = netkiln.load(path, outputs=[name])
                run = netkiln.Session(model.compile()).run if compiles else model.evaluate
                actual = run({key: feeds[key] for key in model.inputs})[name]
                np.testing.assert_allclose(
                    actual, expected.numpy(force=True), 1e-3, 1e-4, strict=True
                )
            except netkiln.NetkilnError as error:
                yield "refused", str(error).removeprefix(f"{path}: ")
            except AssertionError as error:
                yield "wrong", f"sample {name}: {error}"
            except Exception as error:
                yield "crash", f"sample {name}: {error!r}"
            else:
                yield "pass", ""


def _programs(module: _Samples) -> Iterator[tuple[str, Any]]:
    """As exported, and in Core ATen if that differs. Not everything can be exported."""
    try:
        if not module(module.examples()):
            return
        yield "export", (program := torch.export.export(module, (module.examples(),)))
        core = program.run_decompositions()
        if _targets(core) != _targets(program):
            yield "core", core
    except Exception:
        return


def _targets(program: Any) -> set[Any]:
    return {x.target for x in program.graph.nodes if isinstance(x.target, torch._ops.OpOverload)}


def _check(info: Any, dtype: Any, most: int, compiles: bool) -> Counter[str]:
    torch.manual_seed(0)
    samples, counts = list(info.sample_inputs("cpu", dtype)), Counter[str]()
    module = _Samples(info.op, samples[:: max(len(samples) // most, 1)][:most])
    for form, program in _programs(module):
        targets = _targets(program)
        label = f"{info.full_name} {dtype} {form}"
        if lacking := sorted({*map(str, targets)} - signatures().keys()):
            print(f"lacking {label}: {' '.join(lacking)}", flush=True)
            counts["lacking"] += 1
            continue
        verdicts = list(_verdicts(program, module, compiles))
        counts.update(verdict for verdict, _ in verdicts)
        for verdict, detail in dict(verdicts).items():
            if verdict != "pass":
                print(f"{verdict} {label}: {' '.join(detail.split()):.400}", flush=True)
    return counts


def _is_determined(info: Any) -> bool:
    """PyTorch's tests wrap a random operator in a lambda that seeds it."""
    names = getattr(getattr(info.op, "__code__", None), "co_names", ())
    is_random = "wrapper_set_seed" in names and "attention" not in info.name
    return not is_random and not any(word in info.name for word in _UNDEFINED)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="operators; all by default")
    parser.add_argument("--samples", type=int, default=8, help="of each operator and type")
    parser.add_argument("--compile", action="store_true", help="run compiled code, not NumPy")
    given = parser.parse_args()
    warnings.simplefilter("ignore")
    chosen = [x for x in op_db if _is_determined(x) and x.name in (given.names or [x.name])]
    counts = Counter[str]()
    for info, dtype in itertools.product(chosen, _TYPES):
        has_ties = info.name == "topk" and dtype != torch.float32  # whose order is open
        if dtype in info.supported_dtypes("cpu") and not has_ties:
            counts += _check(info, dtype, given.samples, given.compile)
    print(", ".join(f"{count} {verdict}" for verdict, count in counts.most_common()))
    return int(bool(counts["wrong"] or counts["crash"] or not counts["pass"]))


if __name__ == "__main__":
    sys.exit(main())
