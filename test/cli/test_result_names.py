"""The names in the table of `netkiln inspect` are those that `--output` takes."""

import re

import pytest
from typer.testing import CliRunner

from chains import CHAINS, INPUT
from export_archives import archive
from netkiln.cli.main import app
from support import DIGITS


def printed(*arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def results(*model):
    """The table's column, of which each name is tried unless it is in parentheses."""
    heading, *rows = re.search(r"(?ms)^node  .*?(?=\n\n|\Z)", printed("inspect", *model))[0].split(
        "\n"
    )
    names = [row[heading.index("result") :].split()[0] for row in rows if row]
    for name in names:
        if not name.startswith("("):
            assert f"output '{name}" in printed("inspect", *model, "--output", name)
            assert "func.func" in printed("compile", *model, "--output", name, "--emit", "kiln")
    return names


@pytest.mark.parametrize("format", CHAINS)
def test_every_format_of_text(format, tmp_path):
    model, weights = CHAINS[format](tmp_path, 2)
    options = ["--weights", weights] if weights else []
    assert results(model, *options, "--input", f"{INPUT}=1x4") == ["t1", "t2", "t3", "y"]


def test_an_exported_program(tmp_path):
    assert "conv2d" in results(archive(tmp_path, "layers"))


def test_a_name_that_is_overwritten_belongs_to_its_last_writer():
    assert results(DIGITS)[1:3] == ["(conv)", "conv"]
    assert "except those in parentheses" in printed("inspect", DIGITS)


def test_lists_several_results_and_loops(tmp_path):
    (tmp_path / "graph.txt").write_text("""graph(%x : Float(4, 3)):
      %0 : int = prim::Constant[value=0]()
      %2 : int = prim::Constant[value=2]()
      %yes : bool = prim::Constant[value=1]()
      %pieces : Tensor[] = aten::unbind(%x, %0)
      %values : Tensor, %places : Tensor = aten::max(%x, %0, %yes)
      %positive : Tensor = aten::relu_(%values)
      %y : Tensor = prim::Loop(%2, %yes, %positive)
        block0(%i : int, %carried : Tensor):
          %inner : Tensor = aten::neg(%carried)
          -> (%yes, %inner)
      return (%y)""")
    names = ["pieces", "values", "places", "positive", "(inner)", "y"]
    assert results(tmp_path / "graph.txt") == names


def test_a_list_with_strings_is_no_output(tmp_path):
    (tmp_path / "graph.txt").write_text("""graph(%x : Float(3)):
      %key : str = prim::Constant[value="a"]()
      %table : Dict(str, Tensor) = prim::DictConstruct(%key, %x)
      %items : (str, Tensor)[] = aten::items(%table)
      %y : Tensor = aten::neg(%x)
      return (%y)""")
    assert results(tmp_path / "graph.txt") == ["(items[0][1])", "y"]


def test_a_long_name_is_whole_and_is_not_the_name_of_its_node(tmp_path):
    name = "/encoder/layer.0/attention" * 8
    (tmp_path / "m.onnxtxt").write_text(f"""<ir_version: 10, opset_import: ["": 21]>
        g (float[2] x) => (float[2] y) {{ [first] "{name}" = Relu(x) y = Neg("{name}") }}""")
    assert results(tmp_path / "m.onnxtxt") == [name, "y"]


def test_optimized_ops_show_no_names():
    assert "result" not in printed("inspect", DIGITS, "--stage", "optimized")
