"""Archives that PyTorch writes while a test runs. Without PyTorch, the test is skipped."""

import importlib
import warnings

import netkiln
from support import needs


def import_torch():
    needs(importlib.util.find_spec("torch"), "torch")
    return importlib.import_module("torch")


def traced(function, folder, *arrays, shapes=None, is_frozen=False):
    """The model of a function or a module, its feeds, and PyTorch's results for them."""
    torch = import_torch()

    class Wrapper(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.inner = function

        def forward(self, *inputs):
            return self.inner(*inputs)

    tensors, path = tuple(map(torch.from_numpy, arrays)), folder / "model.pt"
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        script = torch.jit.trace(Wrapper().eval(), tensors, check_trace=False)
        (torch.jit.freeze(script) if is_frozen else script).save(path)
        results = function(*tensors)
        names = [argument.name for argument in script.forward.schema.arguments[1:]]
    feeds = dict(zip(names, arrays, strict=True))
    model = netkiln.load(path, inputs=feeds | dict(zip(names, shapes or (), strict=False)))
    results = results if isinstance(results, tuple | list) else [results]
    return (
        model,
        feeds,
        dict(zip(model.outputs, (y.numpy(force=True) for y in results), strict=True)),
    )
