"""Reports and drawings."""

import json
import shutil
from xml.etree import ElementTree

import numpy as np
import pytest

import netkiln
from caffe2_builder import Case
from netkiln import TensorSpec
from support import DIGITS, needs, tool


def rows(report):
    return [
        (node.operator, node.status, *(spec and spec.shape for spec in node.outputs.values()))
        for node in report.nodes
    ]


@pytest.fixture
def forked(tmp_path):
    """A convolution, then a branch that compiles and one that does not."""
    net = Case()
    features = net.op("Conv", net.x(1, 3, 8, 8), net.w(4, 3, 3, 3), net.w(4), kernel=3)
    net.expect("FC", net.op("Relu", features), net.w(5, 144), net.w(5))
    net.expect("Mystery", net.op("Tanh", net.op("Mystery", features)))
    net.expect("Riddle", features)
    return net.write(tmp_path), net.feeds


def test_a_report_goes_past_unsupported_operators(forked):
    report = netkiln.inspect(forked[0], inputs=forked[1])
    assert rows(report) == [
        ("Conv", "ok", (1, 4, 6, 6)),
        ("Relu", "ok", (1, 4, 6, 6)),
        ("FC", "ok", (1, 5)),
        ("Mystery", "unsupported", None),
        ("Tanh", "unknown", None),
        ("Mystery", "unsupported", None),
        ("Riddle", "unsupported", None),
    ]
    assert [node.multiply_adds for node in report.nodes[:4]] == [36 * 4 * 27, 0, 720, None]
    assert (report.parameters, report.multiply_adds) == (112 + 725, 36 * 4 * 27 + 720)
    assert [(u.operator, u.count) for u in report.unsupported] == [("Mystery", 2), ("Riddle", 1)]
    assert report.unsupported[0].first == report.nodes[3].place


def test_skipping_and_refusals_make_the_rest_unknown(forked):
    path, feeds = forked
    assert rows(netkiln.inspect(path, inputs=feeds, skip_ops=["Relu"]))[1:3] == [
        ("Relu", "skipped", None),
        ("FC", "unknown", None),
    ]
    refused = netkiln.inspect(path, inputs={"x0": (1, 3, 9, 9)}).nodes[2]
    assert (refused.status, "144" in refused.reason) == ("refused", True)


@pytest.mark.parametrize(
    ("name", "text", "options", "operators"),
    [
        (
            "graph.nnef",
            "version 1.0; graph g(x) -> (y) { x = external(shape = [2, 3]);"
            "a = matmul(x, x, transposeB = true); b = mystery(a); y = relu(b); }",
            {},
            ["matmul", "mystery", "relu"],
        ),
        (
            "model.ff",
            "x; ; a,; INPUT\na; x,; b,; LINEAR; 2; 10; 0\nb; a,; y,; MYSTERY\ny; b,; out,; RELU\n"
            "out; y,; ; OUTPUT",
            {"weights": netkiln.SEEDED, "inputs": {"x": (2, 3)}},
            ["LINEAR", "MYSTERY", "RELU"],
        ),
        (
            "graph.txt",
            "graph(%x : Float(2, 3)):\n%w : Float(3, 2) = prim::Constant[value="
            " 1 2 3 4 5 6 [ CPUFloatType{3,2} ]]()\n%a : Tensor = aten::mm(%x, %w)\n"
            "%b : Tensor = my::mystery(%a)\n%y : Tensor = aten::relu(%b)\nreturn (%y)",
            {},
            ["aten::mm", "my::mystery", "aten::relu"],
        ),
    ],
)
def test_every_format(tmp_path, name, text, options, operators):
    (tmp_path / name).write_text(text)
    report = netkiln.inspect(tmp_path / name, **options)
    rest = [("ok", (2, 2)), ("unsupported", None), ("unknown", None)]
    assert rows(report) == [(op, *row) for op, row in zip(operators, rest, strict=True)]
    assert report.multiply_adds == 12


def test_an_unknown_element_makes_its_list_unknown(tmp_path):
    (tmp_path / "graph.txt").write_text("""graph(%x : Float(2, 3)):
      %0 : int = prim::Constant[value=0]()
      %list : Tensor[] = prim::ListConstruct(%x)
      %a : Tensor = my::mystery(%x)
      %same : Tensor[] = aten::append(%list, %a)
      %y : Tensor = aten::cat(%list, %0)
      return (%y)""")
    assert rows(netkiln.inspect(tmp_path / "graph.txt"))[-1] == ("aten::cat", "unknown", None)


def shaped(*shape, dtype="float32"):
    return [TensorSpec(shape, dtype)]


XL = "%none, %ids, %offsets, %none, %none, %none, %none, %none"


@pytest.mark.parametrize(
    ("node", "expected"),
    [
        ("glow::fused_broadcast_stack_rc[dim=1](%x, %x, %ids)", shaped(7, 2, 3)),
        ("glow::fused_broadcast_cat_rc[dim=1](%x, %x, %ids)", shaped(7, 6)),
        ("fb::lengths_range(%offsets, %none)", shaped(40, dtype="int32")),
        ("fb::lengths_range_w_truncation_size(%offsets, %none, %5)", shaped(20, dtype="int32")),
        ("fb::glow_embedding_bag(%ids, %offsets, %none, %none, %5)", shaped(3, 5)),
        ("fb::glow_embedding_bag_4bit_rowwise_offsets(%ids, %offsets, %5, %5, %5)", shaped(3, 5)),
        (f"fb::xl_embedding_bag({XL}, %none, %5, %none)", shaped(3, 5)),
        (f"fb::xl_embedding_bag_byte_rowwise_offsets({XL}, %none, %none, %5)", shaped(3, 5)),
        (
            "fb::compressed_indices_remap(%ids, %none, %offsets, %x)",
            shaped(7, dtype="int64") + shaped(4, dtype="int32") + shaped(2, 3),
        ),
        ("fb::index_hash(%ids, %5, %5)", shaped(7, dtype="int64")),
        ("fb::bucketize(%x, %none)", shaped(2, 3, dtype="int32")),
        ("fb::sigrid_hash_precompute(%ids, %5, %5, %none, %yes)", shaped(7, dtype="int32")),
        ("fb::quantized_linear_unpacked_weight(%x, %x, %none)", shaped(2, 2, dtype="uint8")),
    ],
)
def test_private_operators_have_shape_rules(tmp_path, node, expected):
    (
        tmp_path / "graph.txt"
    ).write_text(f"""graph(%x : Float(2, 3), %ids : Long(7), %offsets : Int(4)):
      %none : NoneType = prim::Constant()
      %yes : bool = prim::Constant[value=1]()
      %5 : int = prim::Constant[value=5]()
      %y : Tensor = {node}
      return (%y)""")
    report = netkiln.inspect(tmp_path / "graph.txt", max_feature_length=10)
    assert list(report.outputs.values()) == expected
    assert report.nodes[-1].status != "ok"
    with pytest.raises(netkiln.NetkilnError, match=node.split("(")[0].split("[")[0]):
        netkiln.load(tmp_path / "graph.txt")


def test_the_optimized_stage_shows_fusion():
    source, fused = (netkiln.inspect(DIGITS, stage=stage) for stage in ("source", "optimized"))
    assert "kiln.conv +bias +clamp NHWC" in [node.operator for node in fused.nodes]
    assert fused.weight_bytes == source.weight_bytes == 4 * source.parameters
    assert (fused.multiply_adds, fused.outputs) == (source.multiply_adds, source.outputs)


def test_the_command(forked):
    arguments = "inspect", forked[0], "--input", "x0=1x3x8x8"
    text = tool("netkiln", *arguments, check=True).stdout
    summary, unsupported, table = text.split("\n\n")
    assert summary.splitlines()[0] == "input 'x0': 1x3x8x8xf32"
    assert summary.splitlines()[-3:] == [
        "weights: 837 parameters, 3,348 bytes (3.3 kB) in the known nodes",
        "multiply-adds: 4,608 (4.6 k) in the known nodes",
        "nodes: 7 (3 unsupported, 1 unknown)",
    ]
    assert [line.split()[:2] for line in unsupported.splitlines()[1:]] == [
        ["Mystery", "x2,"],
        ["Riddle", "x1,"],
    ]
    assert table.startswith("node ") and len(table.splitlines()) == 8
    data = json.loads(tool("netkiln", *arguments, "--json", "--skip-op", "FC", check=True).stdout)
    assert data["inputs"] == {"x0": {"shape": [1, 3, 8, 8], "dtype": "float32"}}
    assert (data["nodes"][2]["status"], data["multiply_adds"]) == ("skipped", 3888)


def test_names_stay_text_in_drawings(tmp_path):
    needs(shutil.which("dot"), "Graphviz")
    net, name = Case(), '<b>"a" \\N & {b|c}; -> é\n\x1b'
    net.outputs.append(net.op("Relu", net.feed(np.zeros(2, "f")), out=name))
    arguments = net.write(tmp_path), "--input", "x0=2", "--dot", tmp_path / "graph.svg"
    assert "\x1b" not in tool("netkiln", "inspect", *arguments, check=True).stdout
    texts = [element.text for element in ElementTree.parse(tmp_path / "graph.svg").iter()]
    assert texts.count('<b>"a" \\N & {b|c}; -> é\\n\\x1b') == 2
