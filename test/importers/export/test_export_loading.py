"""Archives as files: names, sizes, cuts, reports and refusals."""

import json
import pickle

import numpy as np
import pytest

import netkiln
from export_archives import FORMS, PROGRAM, archive, members_of, runs_of, written
from support import assert_same, tool

WEIGHTS = "archive/data/weights/model_weights_config.json"


def refused(match, *arguments, **options):
    with pytest.raises(netkiln.NetkilnError, match=match):
        netkiln.load(*arguments, **options)


def node_of(program, target):
    nodes = program["graph_module"]["graph"]["nodes"]
    return next(node for node in nodes if node["target"] == f"torch.ops.aten.{target}")


def setting(target, name, value):
    def edit(program):
        next(x for x in node_of(program, target)["inputs"] if x["name"] == name)["arg"] = value

    return edit


def ones(**shapes):
    return {name: np.ones(shape, np.float32) for name, shape in shapes.items()}


def test_no_pytorch_is_imported(tmp_path):
    program = "import sys, netkiln; netkiln.load(sys.argv[1]); sys.exit('torch' in sys.modules)"
    assert tool("python", "-c", program, archive(tmp_path, "layers")).returncode == 0


@pytest.mark.parametrize("name", ["model.PT2", "model.pt", "model", "modèle (1).zip"])
def test_an_archive_is_known_under_any_name(name, tmp_path):
    members = {key.replace("archive/", "other/", 1): x for key, x in members_of("views").items()}
    assert list(netkiln.load(written(members, tmp_path / name)).inputs) == ["x"]


@pytest.mark.parametrize("format", ["export", "fx"])
def test_its_format_can_be_named(format, tmp_path):
    assert list(netkiln.load(archive(tmp_path, "views"), format=format).inputs) == ["x"]


def test_structures_give_readable_names(tmp_path):
    model = netkiln.load(path := archive(tmp_path, "nested"))
    assert list(model.inputs) == ["pair_0", "pair_1", "extras_other_key", "gain"]
    assert list(model.outputs) == ["total", "parts.0", "parts.2.last"]
    assert "Gain" in netkiln.load(path, inputs={"Gain": (2, 3), "power": 2}).inputs
    refused("'power' was fixed at 2", path, inputs={"power": 3})
    refused("there is no input 'x'", path, inputs={"x": (2, 3)})


def test_dims_are_symbols_with_their_ranges(tmp_path):
    given = {"x": ("batch", "length"), "y": ("batch", "more")}
    model = netkiln.load(archive(tmp_path, "sizes"), inputs=given)
    assert model.evaluate(ones(x=(1, 4), y=(1, 5)))["output.0"].shape == (1, 4)
    for x, y, problem in (
        ((9, 4), (9, 5), "batch <= 8"),
        ((2, 2), (2, 3), "from 3 to 40"),
        ((2, 41), (2, 42), "to 4[01]"),
        ((2, 4), (2, 4), "more"),
    ):
        with pytest.raises(netkiln.NetkilnError, match=problem):
            model.evaluate(ones(x=x, y=y))


def test_a_given_size_fixes_those_that_follow_from_it(tmp_path):
    model = netkiln.load(path := archive(tmp_path, "sizes"), inputs={"y": (2, 8)})
    assert model.inputs["x"].shape == (2, 7)
    refused("to 8", path, inputs={"x": (9, 4)})
    refused("dynamic_shapes", archive(tmp_path, "views"), inputs={"x": ("batch", 6)})
    refused("takes float32, not int64", path, inputs={"x": np.ones((4, 6), np.int64)})


@pytest.mark.parametrize(("shape", "guard"), [((6, 3), r"% 4 == 0"), ((12, 3), r"> 0\.3")])
def test_sizes_for_which_python_would_take_another_path_are_refused(shape, guard, tmp_path):
    refused(
        f"exported only for .*{guard}", path := archive(tmp_path, "guarded"), inputs={"x": shape}
    )
    with pytest.raises(netkiln.NetkilnError, match=f"exported only for .*{guard}"):
        netkiln.load(path).evaluate(ones(x=shape))


def test_a_guard_is_never_run(tmp_path):
    guard = f"open({str(tmp_path / 'made')!r}, 'w') == 0"
    path = archive(tmp_path, "guarded", edit=lambda x: x["guards_code"].append(guard))
    refused("cannot compute", path)
    assert not (tmp_path / "made").exists()


def test_a_cut_is_taken_before_changes_in_place(tmp_path):
    ((x,), _), model = (
        runs_of("views")[0],
        netkiln.load(archive(tmp_path, "views"), outputs=["mul"]),
    )
    assert_same(model.evaluate({"x": x}), {"mul": x * 2})


def test_a_cut_needs_only_its_own_inputs_and_operators(tmp_path):
    path = archive(
        tmp_path, "layers", edit=lambda x: node_of(x, "lstm.input").update(target="a.b.c")
    )
    refused(r"a\.b\.c x1, .* from export_cases\.py:\d+, `return self\.function", path)
    assert list(netkiln.load(path, outputs=["chances"]).inputs) == ["x", "y"]
    assert list(netkiln.load(path, outputs=["conv2d"]).inputs) == ["x"]
    refused("similar: 'conv2d'", path, outputs=["conv"])


def test_a_report_goes_on_past_an_unknown_operator(tmp_path):
    path = archive(
        tmp_path, "layers", edit=lambda x: node_of(x, "lstm.input").update(target="a.b.c")
    )
    report = netkiln.inspect(path)
    assert [x.operator for x in report.unsupported] == ["a.b.c"]
    assert report.outputs["recurrent"] is None and report.outputs["chances"].shape == (2, 3, 5)
    assert next(x for x in report.nodes if x.name == "conv2d").parameters == 4 * 27 + 4


@pytest.mark.parametrize("case", ["flow", "state"])
@pytest.mark.parametrize("form", FORMS)
def test_a_report_has_every_output(case, form, tmp_path):
    report = netkiln.inspect(path := archive(tmp_path, case, form))
    assert list(report.outputs) == list(netkiln.load(path).outputs)
    assert {node.status for node in report.nodes} == {"ok"}


@pytest.mark.parametrize(
    ("target", "flag"), [("batch_norm.default", "training"), ("dropout.default", "train")]
)
def test_training_mode_is_refused(target, flag, tmp_path):
    path = archive(tmp_path, "layers", edit=setting(target, flag, {"as_bool": True}))
    refused(r"training mode.*call eval\(\)", path)


def test_a_result_is_held_to_its_recorded_type(tmp_path):
    path = archive(tmp_path, "layers", edit=setting("transpose.int", "dim1", {"as_int": 3}))
    refused(r"gives 2x4x2x3xf32, but gave float32 \[2, 2, 3, 4\]", path)


@pytest.mark.parametrize(("major", "remedy"), [(9, "upgrade netkiln"), (7, "a newer PyTorch")])
def test_an_unknown_schema_version_is_named(major, remedy, tmp_path):
    path = archive(tmp_path, "views", edit=lambda x: x["schema_version"].update(major=major))
    refused(rf"schema version is {major}\.\d+, and netkiln reads 8\.x; .*{remedy}", path)


def test_a_later_minor_version_loads(tmp_path):
    path = archive(tmp_path, "views", edit=lambda x: x["schema_version"].update(minor=999))
    assert netkiln.load(path).outputs


@pytest.mark.parametrize("name", ['a"b\\c\n%0', "名前", "\ud800"])
def test_a_node_may_have_any_name(name, tmp_path):
    path = archive(tmp_path, "views", edit=lambda x: node_of(x, "mul.Tensor").update(name=name))
    assert "kiln.mul" in netkiln.load(path).mlir()


class Payload:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (self.path, "w")


def test_nothing_is_unpickled(tmp_path):
    members, payload = members_of("layers"), pickle.dumps(Payload(str(tmp_path / "made")))
    members["archive/data/sample_inputs/model.pt"] = payload
    assert netkiln.load(written(members, tmp_path / "model.pt2")).outputs
    (entry := (config := json.loads(members[WEIGHTS]))["config"]["head.bias"])["use_pickle"] = True
    members |= {WEIGHTS: json.dumps(config), f"archive/data/weights/{entry['path_name']}": payload}
    refused("'head.bias' is a tensor subclass", written(members, tmp_path / "model.pt2"))
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize(
    ("change", "problem"),
    [
        ({"storage_offset": {"as_int": 1}}, "beyond its storage"),
        ({"strides": [{"as_int": -1}]}, "malformed"),
        ({"dtype": 29}, r"float8 are not supported; export module\.float\(\)"),
    ],
)
def test_an_unusable_weight_is_named(change, problem, tmp_path):
    def edit(tree):
        tree["config"]["head.bias"]["tensor_meta"] |= change

    refused(f"'head.bias': .*{problem}", archive(tmp_path, "layers", edit=edit, member=WEIGHTS))


def test_other_archives_are_told_apart(tmp_path):
    members, path = members_of("views"), tmp_path / "model.pt2"
    refused("2.7 or earlier", written({"serialized_exported_program.json": "{}"}, path))
    refused("AOTInductor", written({k: x for k, x in members.items() if k != PROGRAM}, path))
    refused("are pickled", written(members | {"archive/data/weights/model.pt": ""}, path))
    refused("its own weights", written(members, path), netkiln.SEEDED)
    path.write_bytes(path.read_bytes()[:-40])
    refused("cut short", path)
