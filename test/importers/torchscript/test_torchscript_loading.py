"""TorchScript's files, interface and refusals."""

import importlib
import sys
import warnings
import zipfile

import numpy as np
import pytest

import netkiln
from netkiln import NetkilnError
from support import assert_same, needs, runner

X = np.arange(-2, 4, dtype=np.float32).reshape(2, 3)
PRELUDE = """\
  %0 : int = prim::Constant[value=0]()
  %1 : int = prim::Constant[value=1]()
  %yes : bool = prim::Constant[value=1]()
  %none : NoneType = prim::Constant()
"""
IS_POSITIVE = """
  %sum : Tensor = aten::sum(%x, %none)
  %above : Tensor = aten::gt(%sum, %0)
  %positive : bool = aten::Bool(%above)
"""


def graph(body, inputs="%x : Float(2, 3)"):
    return f"graph({inputs}):\n{PRELUDE}{body}\n  return (%y)\n"


@pytest.fixture
def load(tmp_path):
    def load_(text, *weights, **options):
        (tmp_path / "graph.txt").write_bytes(text if isinstance(text, bytes) else text.encode())
        return netkiln.load(tmp_path / "graph.txt", *weights, **options)

    return load_


@pytest.fixture
def torch():
    needs(importlib.util.find_spec("torch"), "torch")
    with warnings.catch_warnings(action="ignore"):
        yield importlib.import_module("torch")


def test_text_as_people_save_it(load):
    text = graph('%y : Tensor = aten::relu(%x), scope: __module.a # C:\\m[1](%x).py:3:0 "')
    saved = "\ufeff\n" + text.replace("\n", " \r\n\r\n").replace("  ", "\t")
    assert_same(load(saved).evaluate({"x": X}), {"output": X.clip(0)})


@pytest.mark.parametrize(
    ("declaration", "expected"),
    [
        ("Double() = prim::Constant[value={0.123457}]", np.float64(0.123457)),
        ("Long(requires_grad=0, device=cpu) = prim::Constant[value={-3}]", np.int64(-3)),
        ("Long() = prim::Constant[value={9007199254740993}]", np.int64(2**53 + 1)),
        ("Tensor = prim::Constant[value= 1  0 [ CPUBoolType{2} ]]", [True, False]),
        ("Tensor = prim::Constant[value= 485 -inf [ CPUDoubleType{2} ]]", [485, -np.inf]),
        ("Tensor = prim::Constant[value=(1,.,.) =  1  2 [ CPULongType{1,1,2} ]]", [[[1, 2]]]),
        ("float = prim::Constant[value=-inf]", -np.inf),
        ("float = prim::Constant[value=2.]", 2.0),
    ],
)
def test_printed_constants(load, declaration, expected):
    outputs = load(graph(f"%y : {declaration}()")).evaluate({"x": X})
    assert_same(outputs, {"output": np.array(expected)}, atol=0)


@pytest.mark.parametrize("printed", ["0.2000 1.0000", "1e-07 *  1.5000 2.0000"])
def test_constants_that_printing_may_have_rounded_are_refused(load, printed):
    with pytest.raises(NetkilnError, match="only rounded values"):
        load(graph(f"%y : Tensor = prim::Constant[value= {printed} [ CPUFloatType{{2}} ]]()"))


def test_fusion_groups_are_followed(load):
    text = """graph(%x : Float(2, 3)):
      %checked : Float(2, 3), %fits : bool = prim::TypeCheck[types=[Float(2, 3)]](%x)
      %y : Tensor = prim::If(%fits)
        block0():
          %fused : Tensor = prim::TensorExprGroup_0(%checked)
          -> (%fused)
        block1():
          %slow : Tensor = prim::FallbackGraph_1(%x)
          -> (%slow)
      return (%y)
    with prim::TensorExprGroup_0 = graph(%y : Tensor):
      %x : Tensor = glow::FusionGroup_0(%y)
      %z : Tensor = aten::mul(%x, %y)
      return (%z)
    with glow::FusionGroup_0 = graph(%x : Tensor):
      %y : Tensor = aten::relu(%x)
      return (%y)
    with prim::FallbackGraph_1 = graph(%x : Tensor):
      %y : Tensor = other::unknown(%x)
      return (%y)"""
    assert_same(load(text).evaluate({"x": X}), {"output": X.clip(0) * X})


def test_a_traced_tensor_is_not_taken_for_a_number(load):
    body = """
      %constant : Double() = prim::Constant[value={2}]()
      %tensor : Tensor = aten::detach(%constant)
      %y : Tensor = aten::mul(%x, %tensor)"""
    outputs = load(graph(body, "%x : Long(2)")).evaluate({"x": np.arange(2)})
    assert_same(outputs, {"output": np.array([0.0, 2.0])})


def test_the_larger_of_an_integer_and_a_float_is_a_float(load):
    body = "%half : float = prim::Constant[value=0.5]()\n%y : float = prim::max(%1, %half)"
    assert_same(load(graph(body)).evaluate({"x": X}), {"output": np.array(1.0)})


def test_what_the_optimizer_writes(load):
    body = """
      %three : int = prim::Constant[value=-3]()
      %two : int = prim::Constant[value=2]()
      %quotient : int = aten::__round_to_zero_floordiv(%three, %two)
      %y : int = prim::IfThenElse(%yes, %quotient, %0)"""
    assert_same(load(graph(body)).evaluate({"x": X}), {"output": np.array(-1)})


def test_nested_tensors_need_their_padding_last(load):
    body = """
      %mask : Tensor = aten::gt(%x, %0)
      %rows : Tensor = aten::unsqueeze(%x, %two)
      %nested : Tensor = aten::_nested_tensor_from_mask(%rows, %mask, %yes)
      %shape : int[] = aten::size(%rows)
      %y : Tensor = aten::to_padded_tensor(%nested, %0, %shape)"""
    model = load(graph("%two : int = prim::Constant[value=2]()" + body))
    assert_same(model.evaluate({"x": -X}), {"output": (-X).clip(0)[..., None]})
    with pytest.raises(NetkilnError, match="enable_nested_tensor=False"):
        model.evaluate({"x": X + 1})


def test_structured_inputs_and_outputs(load):
    body = """
      %key : str = prim::Constant[value="a, b=\\"c\\"]()"]()
      %first : Tensor = aten::__getitem__(%list, %1)
      %second : Tensor = aten::__getitem__(%dict, %key)
      %scaled : Tensor = aten::mul(%second, %factor)
      %pair : (Tensor, Tensor?, Tensor) = prim::TupleConstruct(%first, %mask, %scaled)
      %y : Dict(str, Any) = prim::DictConstruct(%key, %pair)"""
    text = graph(
        body, "%list : Tensor[],\n%dict : Dict(str, Tensor),\n%factor : float,\n%mask : Tensor?"
    )
    key = 'a, b="c"]()'
    feeds = {"list.0": X, "list.1": -X, f"dict.{key}": X, "factor": np.array(0.5)}
    assert_same(load(text, inputs=feeds).evaluate(feeds), {f"{key}.0": -X, f"{key}.2": X / 2})


def test_a_cut_precedes_later_writes_and_unsupported_nodes(load):
    body = "%a : Tensor = aten::neg(%x)\n%b : Tensor = aten::relu_(%a)\n%y : Tensor = my::op(%b)"
    with pytest.raises(NetkilnError, match=r"(?s)my::op x1.*outputs=\['b'\]"):
        load(graph(body))
    outputs = load(graph(body), outputs=["b", "a"]).evaluate({"x": X})
    assert_same(outputs, {"b": (-X).clip(0), "a": -X})


@pytest.mark.parametrize("path", ["evaluator", "kernels"])
def test_an_exception_on_data_fails_the_run(load, path):
    body = """
       = prim::If(%positive)
        block0():
          -> ()
        block1():
          %text : str = prim::Constant[value="too low"]()
           = prim::RaiseException(%text, %none)
          -> ()
      %y : Tensor = aten::neg(%x)"""
    run = runner(load(graph(IS_POSITIVE + body)), path)
    assert_same(run({"x": X}), {"output": -X})
    with pytest.raises(NetkilnError, match="raises an exception: too low"):
        run({"x": -X})


def test_private_operators_with_values(load):
    body = """
      %lengths : Tensor = prim::Constant[value= 2  0  1 [ CPUIntType{3} ]]()
      %ids : Tensor = prim::Constant[value= 1  0  1 [ CPULongType{3} ]]()
      %long : int = prim::Constant[value=4]()
      %offsets : Tensor = fb::to_lengths_to_offsets(%lengths, %yes, %long)
      %bags : Tensor = fb::simple_embedding_bag_sum(%x, %ids, %offsets)
      %step : float = prim::Constant[value=0.5]()
      %zero : int = prim::Constant[value=10]()
      %quint8 : int = prim::Constant[value=13]()
      %q : Tensor = fb::quantize_per_tensor(%x, %step, %zero, %quint8)
      %product : Tensor = glow::unpacked_quantized_linear(%q, %q, %none, %step, %zero)
      %row : Tensor = aten::slice(%x, %0, %0, %1, %1)
      %joined : Tensor = glow::fused_broadcast_cat[dim=1](%x, %row)
      %stacked : Tensor = glow::fused_broadcast_stack[dim=-1](%row, %x)
      %y : Tensor[] = prim::ListConstruct(%offsets, %bags, %product, %joined, %stacked)"""
    expected = [
        np.array([0, 2, 2, 3]),
        np.stack([X.sum(0), 0 * X[0], X[1]]),
        (X @ X.T * 2 + 10).astype(np.uint8),
        np.hstack([X, X[[0, 0]]]),
        np.stack([X[[0, 0]], X], -1),
    ]
    outputs = load(graph(body)).evaluate({"x": X})
    assert_same(outputs, dict(zip(outputs, expected, strict=True)))


def branch(then, otherwise):
    arms = (f"block{n}():\n{arm}\n-> (%r)\n" for n, arm in enumerate([then, otherwise]))
    return f"{IS_POSITIVE}%y : Tensor = prim::If(%positive)\n{''.join(arms)}"


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("%y : Float(50) = prim::Constant[value=<Tensor>]()", "<Tensor> in place of its values"),
        ("%y : Tensor = prim::Constant[value= 0.1234 [ CPUFloatType{1} ]]()", "only rounded"),
        ("%y : Long() = prim::Constant[value={1.23457e+06}]()", "only rounded"),
        ("%y : int[] = prim::Constant[value=[1, oops]]()", "cannot read"),
        ("%y : Tensor = aten::relu(%z)", "line 6: nothing before it defines 'z'"),
        ("%y : Tensor aten::relu(%x)", "line 6: expected a node"),
        ("%y : Tensor = aten::relu(%x, %1)", "not supported with these arguments: 2x3xf32, 1"),
        ("%y : Tensor = aten::dropout(%x, %1, %yes)", "dropout is in training mode"),
        ("%y : Tensor = aten::bitwise_not(%x)", "expected integers or booleans"),
        ("%y : Tensor = aten::eye(%1, %yes, %none, %none, %none)", "not supported with these"),
        ("%y : Tensor = ^Custom(2)(%x)", r"\^Custom x1"),
        ('%y : Tensor = prim::CallMethod[name="forward"](%x)', "inlined_graph"),
        (
            "%f : float = prim::Constant[value=2.5]()\n"
            "%y : Tensor = aten::arange(%f, %1, %none, %none, %none)",
            "no range of int8",
        ),
        ("%y : Tensor = fb::index_hash(%x, %0, %1)", "fb::index_hash x1"),
        ("%c : Double() = prim::Constant[value={1}]()\n%y : Tensor = aten::neg_(%c)", "each run"),
        (
            "%c : int[] = prim::Constant[value=[1]]()\n%y : int[] = aten::append(%c, %1)",
            "a list or a dict that the model stores",
        ),
        (
            "%s : int[] = prim::Constant[value=[2, 2, 3]]()\n%e : Tensor = aten::expand(%x, %s)\n"
            "%y : Tensor = aten::relu_(%e)",
            "elements overlap",
        ),
        (
            "%t : Tensor = aten::t(%x)\n%y : Tensor = aten::neg(%t)\n"
            "%c : Tensor = aten::contiguous(%y, %0)\n%d : Tensor = aten::relu_(%c)",
            "may or may not share memory",
        ),
        (
            f"{IS_POSITIVE}%n : int = aten::Int(%sum)\n%y : Tensor = aten::unsqueeze(%x, %n)",
            "needs a fixed size, but has one that depends on a tensor's values",
        ),
        (
            branch("%r : Tensor = aten::sum(%x, %none)", "%r : Tensor = aten::neg(%x)"),
            "it is f32 or 2x3xf32, depending on the run",
        ),
        (
            "%l : Tensor[] = prim::ListConstruct()"
            + branch("%r : Tensor[] = aten::append(%l, %x)", "%r : Tensor[] = aten::list(%l)"),
            "which list or dict it changes",
        ),
        (
            "%l : Tensor[] = prim::ListConstruct()"
            + branch("%r : Tensor[] = aten::list(%l)", "%r : Tensor[] = prim::unchecked_cast(%l)")
            + "%m : Tensor[] = aten::append(%y, %x)",
            "which list or dict it changes",
        ),
        (
            branch("%r : Scalar = aten::neg(%1)", "%r : Scalar = aten::item(%sum)"),
            "it is -1 or a number",
        ),
        (
            '%e : str = prim::Constant[value="ij->ji"]()\n%l : Tensor[] = prim::ListConstruct(%x)\n'
            "%y : Tensor = aten::einsum(%e, %l)\n%z : Tensor = aten::relu_(%x)",
            "may or may not share memory",
        ),
        (
            "%s : int[] = prim::Constant[value=[5]]()\n%b : Tensor = aten::to(%x, %0)\n"
            "%i : Tensor = aten::unsqueeze(%b, %0)\n"
            "%y : Tensor = aten::upsample_linear1d(%i, %s, %yes, %none)",
            "only floats can be interpolated",
        ),
    ],
)
def test_refusals(load, body, message):
    with pytest.raises(NetkilnError, match=message):
        load(graph(body))


def test_what_the_text_lacks_is_named(load, tmp_path):
    body = """
      %fc : __torch__.Linear = prim::GetAttr[name="fc"](%self)
      %w : Tensor = prim::GetAttr[name="weight"](%fc)
      %y : Tensor = aten::linear(%x.1, %w, %none)"""
    text, inputs = graph(body, "%self : __torch__.Net, %x.1 : Tensor"), {"x.1": (2, 3)}
    np.savez(tmp_path / "w.npz", weight=X)
    for weights, shapes, message in [
        (None, {}, r"no shape for 'x\.1'.*--input x\.1="),
        (None, {"z": (1,)}, r"no input 'z', only 'x\.1'"),
        (None, inputs, r"lacks 'fc\.weight'.*--weights"),
        (tmp_path / "w.npz", inputs, r"the weights have no 'fc\.weight'"),
    ]:
        with pytest.raises(NetkilnError, match=message):
            load(text, weights, inputs=shapes)
    with pytest.raises(NetkilnError, match="cut short"):
        load(text.partition("return")[0])


def test_an_archive_needs_torch(tmp_path, monkeypatch):
    with zipfile.ZipFile(tmp_path / "model.bin", "w") as archive:
        archive.writestr("model/constants.pkl", "")
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(NetkilnError, match=r"install netkiln\[torch\]"):
        netkiln.load(tmp_path / "model.bin")


def test_archives_that_cannot_be_used(torch, tmp_path):
    path, layer = tmp_path / "model.pt", torch.nn.Sequential(torch.nn.Linear(3, 2))
    torch.save(layer.state_dict(), path)
    with pytest.raises(NetkilnError, match="not a whole TorchScript archive"):
        netkiln.load(path)
    torch.jit.script(layer).save(path)
    with pytest.raises(NetkilnError, match=r"node '0 %\S+' \(aten::linear\): cannot multiply"):
        netkiln.load(path, inputs={"input": (2, 5)})
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(NetkilnError, match="not a whole TorchScript archive"):
        netkiln.load(path)


SAVING = 'torch.save(torch.zeros([1]), "{trace}")'


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (
            "  def forward(",
            "  def __getstate__(self: __torch__.M) -> int:\n    return 0\n"
            "  def __setstate__(self: __torch__.M, state: int) -> NoneType:\n"
            f"    {SAVING}\n    return None\n  def forward(",
        ),
        (") -> Tensor:", f", y: NoneType={SAVING}) -> Tensor:"),
        ("  def forward(", f"  K : Final[NoneType] = {SAVING}\n  def forward("),
    ],
    ids=["setstate", "default", "constant"],
)
def test_reading_an_archive_runs_none_of_its_code(torch, old, new, tmp_path):
    torch.jit.trace(torch.nn.ReLU(), torch.ones(2)).save(tmp_path / "plain.pt")
    with (
        zipfile.ZipFile(tmp_path / "plain.pt") as plain,
        zipfile.ZipFile(path := tmp_path / "model.pt", "w") as crafted,
    ):
        for name in plain.namelist():
            member = plain.read(name)
            if name.endswith(".py"):
                member = member.decode().replace(old, new.format(trace=tmp_path / "trace"))
            crafted.writestr(name, member)
    for read in netkiln.load, netkiln.inspect:
        with pytest.raises(NetkilnError, match="runs no code from a model"):
            read(path)
    assert not (tmp_path / "trace").exists()


def test_freezing_removes_setstate_and_literals_are_no_code(torch, tmp_path):
    class Restoring(torch.nn.Module):
        scale: torch.jit.Final[float]

        def __init__(self):
            super().__init__()
            self.scale, self.shift = -2.0, 1.0

        def forward(self, x, most: float = np.inf, sizes: tuple[int, int] = (3, -1)):
            return (x * self.scale + self.shift).clamp(max=most).reshape(sizes)

        @torch.jit.export
        def __getstate__(self):
            return self.shift, self.training

        @torch.jit.export
        def __setstate__(self, state: tuple[float, bool]):
            self.shift, self.training = state

    torch.jit.script(Restoring()).save(path := tmp_path / "model.pt")
    with pytest.raises(NetkilnError, match="__setstate__"):
        netkiln.load(path, inputs={"x": X})
    torch.jit.freeze(torch.jit.load(path).eval()).save(path)
    outputs = netkiln.load(path, inputs={"x": X}).evaluate({"x": X})
    assert_same(outputs, {"output": 1 - 2 * X.reshape(3, 2)})


def test_a_trace_keeps_the_shapes_and_types_of_its_examples(torch, tmp_path):
    examples = torch.zeros(2, 3, dtype=torch.int64), torch.zeros(2, 3, 4, dtype=torch.float16)

    class Weighing(torch.nn.Module):
        def forward(self, ids, x):
            return x * ids[..., None]

    torch.jit.trace(Weighing(), examples).save(tmp_path / "model.pt")
    assert list(map(str, netkiln.load(tmp_path / "model.pt").inputs.values())) == [
        "2x3xi64",
        "2x3x4xf16",
    ]


def test_a_graph_without_inputs_is_not_taken_for_fx(load):
    assert load(graph("%y : int = aten::neg(%1)", inputs="")).evaluate({}) == {"output": -1}


@pytest.mark.parametrize(
    "line",
    ["%y = aten::relu(" + "%x" * 99, f"%y : Float({'1' * 99}!) = prim::Constant[value=<Tensor>]()"],
)
def test_a_damaged_line_is_refused_without_endless_backtracking(line, tmp_path):
    (tmp_path / "graph.txt").write_text(f"graph(%x : Float(2)):\n{line}\nreturn (%y)")
    with pytest.raises(netkiln.NetkilnError, match=r"expected a node|<Tensor>"):
        netkiln.load(tmp_path / "graph.txt")


def test_two_inputs_of_one_name(tmp_path):
    (tmp_path / "graph.txt").write_text("graph(%x : Float(2), %x : Float(2)):\nreturn (%x)")
    with pytest.raises(netkiln.NetkilnError, match="two inputs have the name 'x'"):
        netkiln.load(tmp_path / "graph.txt")
