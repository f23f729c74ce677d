"""`load`, `inspect` and `verify` take models as a program holds them."""

import collections
import dataclasses
import functools
import itertools
import types
import warnings

import numpy as np
import onnx
import pytest

import netkiln
from live_torch import import_torch
from support import assert_same, slow

X = np.random.default_rng(0).standard_normal((2, 4), np.float32)


@pytest.fixture
def torch():
    with warnings.catch_warnings(action="ignore"):  # of what PyTorch deprecates
        yield import_torch()


def module_of(torch, forward, **buffers):
    module = type("Net", (torch.nn.Module,), {"forward": forward})()
    for name, buffer in buffers.items():
        module.register_buffer(name, buffer)
    return module.eval()


def mlp(torch):
    nn = torch.nn
    return nn.Sequential(nn.Linear(4, 3), nn.BatchNorm1d(3), nn.Dropout(), nn.ReLU()).eval()


HOLDERS = {
    "module": lambda torch, module, x: module,
    "traced by fx": lambda torch, module, x: torch.fx.symbolic_trace(module),
    "program": lambda torch, module, x: torch.export.export(module, (x,)),
    "program's module": lambda torch, module, x: torch.export.export(module, (x,)).module(),
    "script": lambda torch, module, x: torch.jit.script(module),
    "wrapped": lambda torch, module, x: torch.compile(module, backend="eager"),
}


@pytest.mark.parametrize("holder", HOLDERS)
def test_each_kind_of_object_loads_and_is_verified_against_itself(holder, torch):
    module, x = mlp(torch), torch.from_numpy(X)
    model = netkiln.load(held := HOLDERS[holder](torch, module, x), inputs={"input": x})
    assert_same(model.evaluate({"input": X}), {"output": module(x).numpy(force=True)})
    assert netkiln.inspect(held, inputs={"input": x}).multiply_adds == 2 * 4 * 3
    assert model.verify({"input": x})["output"] < 1e-6
    module[0].bias.data += 9
    with pytest.raises(netkiln.NetkilnError, match=r"'output' differs(.|\n)*agrees with netkiln's"):
        model.verify({"input": x})


def test_an_onnx_model_loads_and_is_verified_against_the_evaluator():
    text = (
        '<ir_version: 10, opset_import: ["": 20]> g (float[2,4] x) => (float[2,4] y) {y = Relu(x)}'
    )
    model = netkiln.load(proto := onnx.parser.parse_model(text))
    assert_same(model.evaluate({"x": X}), {"y": np.maximum(X, 0)})
    assert model.verify({"x": X}) == {"y": 0}
    proto.graph.initializer.add(name="w", data_location=onnx.TensorProto.EXTERNAL)
    with pytest.raises(netkiln.NetkilnError, match="ModelProto: its weights are in other files"):
        netkiln.load(proto)


def test_inputs_may_be_examples_or_shapes_by_any_name_or_position(torch):
    module, x = mlp(torch), torch.from_numpy(X)
    for inputs, name in (
        (x.requires_grad_(), "input"),
        ((X,), "input"),
        ({"Camera frame": (2, 4)}, "Camera frame"),
        ({"input": netkiln.TensorSpec((2, 4))}, "input"),
    ):
        assert netkiln.load(module, inputs=inputs).inputs == {name: netkiln.TensorSpec.of(X)}
    with pytest.raises(netkiln.NetkilnError, match="forward takes 'input', and was given none"):
        netkiln.load(module)


def test_a_string_in_a_shape_is_a_symbol_and_a_list_gives_several_shapes(torch):
    module = mlp(torch)
    for inputs in {"x": ("batch", 4)}, [{"x": (2, 4)}, {"x": (1, 4)}]:
        assert netkiln.load(module, inputs=inputs).verify({"x": X[:1]})["output"] < 1e-6


def test_arguments_and_results_may_be_structures(torch):
    pair_type, box_type = (
        collections.namedtuple("Pair", "low high"),
        dataclasses.make_dataclass("Box", ["ends"]),
    )

    def forward(self, pair, scale, mode="sum", *, unused=None, **more):
        x = pair[0] * scale + pair[1] * more["extra"]["gain"]
        return box_type(pair_type(x.min(), x.max() if mode == "max" else None))

    inputs = {"extra": {"gain": X}, "pair": [X, (2, 4)], "mode": "max", "scale": 3, "unused": None}
    model = netkiln.load(module_of(torch, forward), inputs=inputs)
    assert list(model.inputs) == ["extra_gain", "pair_0", "pair_1"]
    assert list(model.verify(dict.fromkeys(model.inputs, X))) == ["ends.low", "ends.high"]


def test_a_program_may_return_a_named_tuple_that_pytorch_cannot_save(torch):
    pair_type = collections.namedtuple("Pair", "low high")
    module = module_of(torch, lambda self, x, n: pair_type(x - n, x + n))
    program = torch.export.export(module, (torch.from_numpy(X), 2))
    assert netkiln.load(program).verify({"x": X}) == {"low": 0, "high": 0}
    assert isinstance(program.module()(torch.from_numpy(X), 2), pair_type)


@pytest.mark.parametrize("holder", ["module", "traced by fx", "script", "program"])
def test_training_mode_is_refused_with_the_remedy(holder, torch):
    (module := mlp(torch))[2].train()
    with pytest.raises(netkiln.NetkilnError, match=r"training mode.* call eval\(\)"):
        netkiln.load(HOLDERS[holder](torch, module, torch.from_numpy(X)), inputs={"input": X})


def test_a_refusal_shows_the_users_line(torch):
    def forward(self, x):
        return torch.linalg.svdvals(x + 1)

    shown = r"test_live_models\.py:\d+, `return torch\.linalg\.svdvals\(x \+ 1\)`"
    with pytest.raises(netkiln.NetkilnError, match=shown):
        netkiln.load(module_of(torch, forward), inputs=X)


def test_what_pytorch_cannot_export_is_a_refusal(torch):
    module = module_of(torch, lambda self, x: x if x.sum() > 0 else -x)
    with pytest.raises(
        netkiln.NetkilnError, match=r"Net: PyTorch cannot export it: .*data-dependent"
    ):
        netkiln.load(module, inputs=X)


def test_an_operator_without_a_handler_is_decomposed_and_the_rest_is_kept(torch):
    def forward(self, x):
        return torch.nn.functional.layer_norm(torch.kron(x, x), [16])

    module = module_of(torch, forward)
    assert "aten.layer_norm.default" in {
        x.operator for x in netkiln.inspect(module, inputs=X).nodes
    }
    assert netkiln.load(module, inputs=X).verify({"x": X})["output"] < 1e-5


def test_state_is_followed_and_the_module_and_the_feeds_are_left_alone(torch):
    def forward(self, x):
        self.total += x.relu_()
        self.gain.mul_(2)
        steps, self.steps = self.steps, self.steps + 1
        if self.table is None:
            self.table = torch.arange(4)
        return self.total * self.gain + self.table, steps

    module, x = module_of(torch, forward, total=torch.ones(2, 4), steps=torch.ones(())), X.copy()
    module.gain, module.table = torch.nn.Parameter(torch.ones(4)), None
    model = netkiln.load(module, inputs=x)
    assert model.verify({"x": x}) == {"output.0": 0, "output.1": 0}
    assert module.total.sum() + module.gain.sum() + module.steps == 13
    assert module.table is None and (x == X).all()
    session = netkiln.Session(model.compile())
    for _ in range(3):
        with torch.no_grad():
            expected = [y.numpy() for y in module(torch.tensor(X))]
        assert_same(session.run({"x": X}), dict(zip(model.outputs, expected, strict=True)))


@pytest.mark.parametrize("initial", [0, None])
def test_state_that_an_export_would_lose_is_refused(initial, torch):
    def forward(self, x):
        self.total = x if self.total is None else self.total + x
        return self.total

    (module := module_of(torch, forward)).total = initial
    with pytest.raises(netkiln.NetkilnError, match="keeps state in 'total'"):
        netkiln.load(module, inputs=X)


@pytest.mark.parametrize("slots", [False, slow(True)])
def test_state_in_an_object_of_the_models_is_refused_and_left_alone(slots, torch):
    def forward(self, x):
        ((cache,),) = self.caches
        cache.total = cache.total + x
        cache.recent.append(x)
        return cache.total

    cache = dataclasses.make_dataclass("Cache", ["total", "recent"], slots=slots)
    cache.__module__ = __name__
    cache = cache(zeros := torch.zeros(2, 4), collections.deque())
    (module := module_of(torch, forward)).caches = [(cache,)]
    with pytest.raises(netkiln.NetkilnError, match="keeps state in 'recent', 'total'"):
        netkiln.load(module, inputs=X)
    assert cache.total is zeros and not cache.recent


def test_state_in_a_closure_is_refused(torch):
    calls = itertools.count(1)
    with pytest.raises(netkiln.NetkilnError, match="keeps state outside its attributes"):
        netkiln.load(module_of(torch, lambda _, x: x * next(calls)), inputs=X)


def test_a_state_that_only_different_inputs_show_is_refused(torch):
    def forward(self, x):
        self.mean = x if self.mean is None else (self.mean + x) / 2
        return self.mean

    (module := module_of(torch, forward)).mean = None
    with pytest.raises(netkiln.NetkilnError, match="keeps state in 'mean'"):
        netkiln.load(module, inputs=X)


def test_a_cache_outside_the_module_is_no_state_and_stays_usable(torch):
    table = functools.cache(torch.arange)
    module = module_of(torch, lambda _, x: x + table(4))
    module.unused = types.SimpleNamespace(sparse=torch.eye(3).to_sparse())
    assert netkiln.load(module, inputs=X).verify({"x": X}) == {"output": 0}


def test_a_cut_keeps_later_changes_to_the_buffers_that_it_reads(torch, tmp_path):
    def forward(self, x):
        y = x + self.total
        self.total[0].add_(1)
        return torch.linalg.svdvals(y).mul_(2)

    module = module_of(torch, forward, total=torch.zeros(2, 4))
    torch.export.save(
        torch.export.export(module, (torch.tensor(X),)), path := tmp_path / "model.pt2"
    )
    session = netkiln.Session(netkiln.load(path, outputs=["add"]).compile())
    assert [session.run({"x": X * 0})["add"].sum() for _ in range(3)] == [0, 4, 8]


def test_a_change_through_what_may_be_a_view_of_a_buffer_is_refused(torch):
    def forward(self, x):
        return self.total.unfold(0, 2, 2).add_(1) + x

    with pytest.raises(netkiln.NetkilnError, match=r"may share memory.*clone"):
        netkiln.load(module_of(torch, forward, total=torch.ones(4)), inputs={"x": (2, 2)})


@pytest.mark.parametrize(
    "case", [slow(name) for name in ("layers", "flow", "sizes", "quantization")]
)
def test_the_installed_pytorch_writes_archives_that_load(case, torch, tmp_path):
    from export_cases import CASES

    module, runs, varying = CASES[case]()
    program = torch.export.export(module.eval(), runs[0], dynamic_shapes=varying)
    torch.export.save(program, tmp_path / "model.pt2")
    model = netkiln.load(tmp_path / "model.pt2")
    feeds = dict(zip(model.inputs, runs[-1], strict=True))
    assert_same(model.evaluate(feeds), netkiln.load(program).evaluate(feeds))
    assert netkiln.load(program).verify(feeds)


@pytest.mark.parametrize(
    ("is_apart", "shape"),
    [
        (lambda rows, columns: rows == 1, (1, 4)),
        (lambda rows, columns: rows == 0, (0, 4)),
        (lambda rows, columns: rows == 1 and columns == 1, (1, 1)),
        (lambda rows, columns: columns % 8 == 1, (2, 9)),
    ],
)
def test_sizes_that_the_module_treats_apart_are_refused(is_apart, shape, torch):
    module = module_of(torch, lambda self, x: x.sum() + (1 if is_apart(*x.shape) else 0))
    model = netkiln.load(module, inputs={"x": ("rows", "columns")})
    assert model.evaluate({"x": np.ones((2, 3), np.float32)})["output"] == 6
    with pytest.raises(netkiln.NetkilnError, match=r"another way|exported only for"):
        model.evaluate({"x": np.ones(shape, np.float32)})


def test_an_integer_argument_is_held_to_the_range_that_was_exported(torch):
    module = module_of(torch, lambda self, x, n: x * n if n > 0 else x)
    varying = None, torch.export.Dim.DYNAMIC
    program = torch.export.export(module, (torch.from_numpy(X), 5), dynamic_shapes=varying)
    model = netkiln.load(program)
    assert model.verify({"x": X, "n": 3}) == {"output": 0}
    assert netkiln.load(program, inputs=(X, 1)).verify({"x": X}) == {"output": 0}
    with pytest.raises(netkiln.NetkilnError, match="exported only for"):
        model.evaluate({"x": X, "n": 0})
    with pytest.raises(netkiln.NetkilnError, match="exported only for"):
        netkiln.load(program, inputs={"n": 0})


def test_integers_are_spaced_as_in_pytorch(torch):
    module = module_of(torch, lambda self, x: x + torch.linspace(4.3, -2.7, 50, dtype=x.dtype))
    assert netkiln.load(module, inputs=np.int64(0)).verify({"x": 0}) == {"output": 0}


def test_symbols_are_traced_at_a_size_that_leaves_them_a_wide_range(torch):
    module = torch.nn.Sequential(torch.nn.MaxPool2d(32), torch.nn.Conv2d(1, 2, 1)).eval()
    model = netkiln.load(module, inputs={"x": ("batch", 1, "side", "side")})
    assert model.evaluate({"x": np.ones((1, 1, 300, 300), np.float32)})["output"].shape[2:] == (
        9,
        9,
    )


def test_a_transformer_is_verified_off_its_fast_path(torch):
    layer = torch.nn.TransformerEncoderLayer(4, 2, 8, batch_first=True)
    feeds = {"src": X[None], "src_key_padding_mask": np.array([[False, True]])}
    model = netkiln.load(torch.nn.TransformerEncoder(layer, 1).eval(), inputs=feeds)
    assert model.verify(feeds)["output"] < 1e-5 and torch.backends.mha.get_fastpath_enabled()


@pytest.mark.parametrize("kind", ["GRU", slow("LSTM")])
def test_a_recurrent_layer_takes_any_length(kind, torch):
    layer = getattr(torch.nn, kind)(4, 3, 2, bidirectional=True).eval()
    model = netkiln.load(layer, inputs={"input": ("steps", "batch", 4)})
    assert max(model.verify({"input": X[:, None]}).values()) < 1e-5
