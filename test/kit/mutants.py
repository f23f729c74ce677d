"""Damaged copies of the tests' own models. Each must give a model or a NetkilnError.

python mutants.py FORMAT COUNT [SEED] prints the other outcomes, and keeps their files.
"""

import copy
import functools
import io
import json
import random
import re
import resource
import shutil
import signal
import sys
import tempfile
import traceback
import warnings
import zipfile
from collections import Counter
from contextlib import suppress
from pathlib import Path

import numpy as np

import netkiln

ROOT = Path(__file__).parents[2]
MOST_SECONDS, MOST_BYTES = 20, 6 << 30

TOKEN = re.compile(rb"\s+|-?\d+(?:\.\d*)?(?:e-?\d+)?|[%\w.]+(?:::\w+)?|.", re.S)
NUMBERS = b"""0 0 1 1 -1 -1 2 -2 3 4 5 7 9 64 -100 1000 100000 2147483647 -2147483649 4294967296
    9223372036854775807 -9223372036854775808 18446744073709551616 0.0 0.5 -1.5 1e-45 1e38 1e400
    inf nan"""
ODDITIES = [
    *b"( ) [ ] { } [] () , ; : = ' \" \\ # % - * None true \0 \xff \xc3\xa9".split(),
    *(b"\n", b"[" * 3000, b"(" * 200, b"-" * 3000, b"9" * 5000, b"a" * 5000, b", 1" * 70),
]


def mutated_text(text, draw):
    """Most changes keep the syntax, so as to get past the parser."""
    tokens = TOKEN.findall(text) or [b""]
    numbers = [at for at, token in enumerate(tokens) if re.match(rb"-?\d", token)] or [0]
    words = [at for at, token in enumerate(tokens) if re.match(rb"[%A-Za-z]", token)] or [0]
    at, way = draw.randrange(len(tokens)), draw.random()
    if way < 0.5:
        tokens[draw.choice(numbers)] = draw.choice(NUMBERS.split())
    elif way < 0.7:
        at, other = draw.choice(words), draw.choice(words)
        alike = [n for n in words if tokens[max(n - 2, 0) : n] == tokens[max(at - 2, 0) : at]]
        tokens[at] = tokens[draw.choice([other, *alike])]
    elif way < 0.8:
        tokens[at : at + draw.randint(0, 1)] = [draw.choice(ODDITIES)]
    elif way < 0.9:
        tokens[at : at + 3] = tokens[at : at + 3] * draw.choice([0, 0, 2])
    else:
        lines = text.splitlines(keepends=True) or [b""]
        line = lines.pop(draw.randrange(len(lines)))
        for _ in range(draw.randint(0, 2)):
            lines.insert(draw.randint(0, len(lines)), line)
        return b"".join(lines)
    return b"".join(tokens)


def mutated_bytes(data, draw):
    at = draw.randrange(min(len(data), draw.choice([56, 56, len(data)])) or 1)
    new = draw.choice([bytes([draw.randrange(9)]), draw.randbytes(1), b"\xff" * 4, b"\0" * 4])
    ways = data[:at] + new + data[at + len(new) :], data[:at] + new + data[at:], data[:at]
    return draw.choices(ways, [8, 1, 1])[0]


def mutated_json(text, draw):
    """Most changes keep the syntax, and most of those are to the nodes."""

    def places(tree):
        for key, item in tree.items() if isinstance(tree, dict) else enumerate(tree):
            yield tree, key
            yield from places(item) if isinstance(item, dict | list) else ()

    if draw.random() < 0.1:
        return mutated_text(text, draw)
    root = json.loads(text)
    nodes = [owner[key] for owner, key in places(root) if key == "nodes"]
    found = list(places(nodes if nodes and draw.random() < 0.7 else root))
    way, numbers = draw.random(), [x for x in found if type(x[0][x[1]]) in (int, float)]
    owner, key = draw.choice(numbers if way < 0.4 and numbers else found)
    if way < 0.4:
        owner[key] = json.loads(draw.choice(NUMBERS.split()[:-2]))
    elif way < 0.8:
        owner[key] = copy.deepcopy(draw.choice([x[k] for x, k in found if k == key]))
    elif way < 0.9:
        owner[key] = draw.choice([None, [], {}, "", True, -1, 0.5, "a" * 5000, "\ud800"])
    else:
        del owner[key]
    return json.dumps(root).encode()


def mutated_archive(data, draw):
    from export_archives import PROGRAM, written

    with suppress(Exception), zipfile.ZipFile(io.BytesIO(data)) as archive:  # unless it is damaged
        members = {name: archive.read(name) for name in archive.namelist()}
        configs = [name for name in members if name.endswith("config.json")]
        if name := draw.choice([PROGRAM] * 14 + configs + [draw.choice([*members]), None]):
            mutated = mutated_json if name.endswith(".json") else mutated_bytes
            members[name] = mutated(members[name], draw)
            return written(members, io.BytesIO()).getvalue()
    return mutated_bytes(data, draw)


# Each of these writes a model. It gives the file to damage, and the arguments of `load`.


def nnef(draw, folder):
    from nnef_cases import STANDARD_CASES, TRACT_CASES, feeds_for
    from nnef_models import OPERATORS, TRACT, numbered, write_model

    if draw.random() < 0.25:
        sample = draw.choice(sorted((ROOT / "test/importers/nnef").glob("*.nnef")))
        (folder / "graph.nnef").write_bytes(re.sub(rb"#.*\n", b"", sample.read_bytes()))
        return "graph.nnef", [folder, netkiln.SEEDED], {}
    cases, preamble = draw.choice([(STANDARD_CASES, OPERATORS)] * 2 + [(TRACT_CASES, TRACT)])
    statement = numbered([draw.choice(draw.choice(list(cases.values())))])
    if draw.random() < 0.15:
        preamble += FRAGMENTS
        statement += "\ny = stacked<scalar>(m, times = 2 ^ 2 - 1, names = ['a', 'b'] * 2);"
    feeds = feeds_for(statement)
    quant = {"m": QUANTIZED} if "m" in feeds and draw.random() < 0.3 else {}
    write_model(folder, statement, feeds, preamble=preamble, quant=quant)
    return "graph.quant" if quant else "graph.nnef", [folder], {}


FRAGMENTS = """
fragment stacked<? = scalar>(x: tensor<?>, times: integer, names: string[]) -> (y: tensor<?>) {
    parts = [for i in range_of(names[1:3]), n in names[:2] if i < 5 yield x * scalar(i + 1)];
    y = stacked<?>(add_n(parts), times = times - 1, names = names) if times > 0 else x;
}"""
QUANTIZED = (
    "zero_point_linear_quantize(zero_point = 3, scale = 0.5, bits = 8, signed = false, "
    "symmetric = false)"
)


def dat(draw, folder):
    from nnef_models import TRACT, write_model

    dtype = draw.choice(["f2", "f4", "f8", "i1", "u1", "i4", "u8", "?"])
    stored = np.ones(draw.choice([(), (0, 2), (5,), (2, 3), (2, 1, 40)]), dtype)
    quant = {"w": QUANTIZED} if dtype == "u1" and draw.random() < 0.5 else {}
    preamble = draw.choice(["", TRACT])
    write_model(folder, "y = copy(w);", {}, {"w": stored}, preamble=preamble, quant=quant)
    return "w.dat", [folder], {}


def flexflow(draw, folder):
    from flexflow_cases import CASES

    case = draw.choice(list(CASES.values()))
    (folder / "model.ff").write_text(case.text(draw.choice(["comma", "semicolon"])))
    np.savez(folder / "weights.npz", **case.state_dict)
    weights = draw.choice([folder / "weights.npz"] * 3 + [netkiln.SEEDED])
    options = {"inputs": case.feeds, "overrides": case.overrides}
    return "model.ff", [folder / "model.ff", weights], options


@functools.cache
def recorded_graphs():
    with np.load(ROOT / "test/data/torchscript.npz") as file:
        return dict(file)


def torchscript(draw, folder):
    """One value of a recorded graph, with the statements that it needs."""
    recorded = recorded_graphs()
    name = draw.choice([key.removesuffix("text") for key in recorded if key.endswith("/text")])
    inputs, weights = (
        {key.removeprefix(part): x for key, x in recorded.items() if key.startswith(part)}
        for part in (f"{name}inputs/", f"{name}weights/")
    )
    text = re.sub(" # .*", "", recorded[f"{name}text"].item().decode())
    header, *statements, _ = re.split(r"\n(?=  \S|   =)", text)
    computing = [
        at for at, s in enumerate(statements) if re.match(r"  %.*= (aten|prim::[IL][fo])", s)
    ]
    last = draw.choice(computing)
    result = statements[last].split()[0]
    needed, kept = {result}, []
    for statement in statements[last::-1]:
        if needed & {*re.findall(r"%[\w.]+", statement.partition(" = ")[0])}:
            needed |= {*re.findall(r"%[\w.]+", statement)}
            kept.insert(0, statement)
    (folder / "graph.txt").write_text("\n".join([header, *kept, f"  return ({result})\n"]))
    np.savez(folder / "weights.npz", **weights)
    return "graph.txt", [folder / "graph.txt", folder / "weights.npz"], {"inputs": inputs}


@functools.cache
def caffe2_case(family):
    from caffe2_cases import CASES

    return CASES[family]()


def caffe2(draw, folder):
    """One output of a family, as text or in binary."""
    from caffe2_cases import CASES
    from netkiln.importers.caffe2.net import Net
    from netkiln.importers.caffe2.schema import NetDef

    case = caffe2_case(draw.choice(list(CASES)))
    output, suffix = draw.choice(case.outputs), draw.choice([".pbtxt"] * 4 + [".pb"])
    predict = Net.from_proto(case.predict).needed_for([output])
    init = Net.from_proto(case.init).needed_for(predict.free_blobs())
    for stem, net, outputs in ("predict_net", predict, [output]), ("init_net", init, []):
        proto = NetDef(name="net", op=[op.proto for op in net.operators], external_output=outputs)
        data = proto.SerializeToString() if suffix == ".pb" else str(proto).encode()
        if net.operators:
            (folder / f"{stem}{suffix}").write_bytes(data)
    inputs = {name: x for name, x in case.feeds.items() if name in predict.free_blobs()}
    for name in inputs if draw.random() < 0.3 else ():
        sizes = [draw.choice([n, n, n, 0, 1]) for n in inputs[name].shape][: draw.randint(0, 9)]
        inputs[name] = netkiln.TensorSpec(sizes, draw.choice([inputs[name].dtype, "f4", "i8", "?"]))
    damaged = "init_net" if init.operators and draw.random() < 0.2 else "predict_net"
    return damaged + suffix, [folder], {"inputs": inputs}


def onnx(draw, folder):
    import onnx

    from netkiln.importers.onnx.graphs import needed_nodes
    from onnx_cases import CASES, FEEDS, STORED
    from onnx_models import model_of

    opsets, text = draw.choice(list(CASES.values()))
    graph = model_of(opset := draw.choice(opsets), text, FEEDS, STORED)[0].graph
    nodes = needed_nodes(graph, [draw.choice(graph.output).name])
    model, _ = model_of(opset, "\n".join(map(onnx.printer.to_text, nodes)), FEEDS, STORED)
    onnx.save(model, folder / (name := draw.choice(["model.onnxtxt"] * 4 + ["model.onnx"])))
    return name, [folder / name], {}


def export(draw, folder):
    from export_archives import CASES, FORMS, archive

    def without_notes(program):
        for node in program["graph_module"]["graph"]["nodes"]:
            node["metadata"] = {"stack_trace": node["metadata"].get("stack_trace", "")[:60]}

    path = archive(folder, draw.choice(CASES), draw.choice(FORMS), without_notes)
    return path.name, [path], {}


SAMPLES = nnef, dat, flexflow, torchscript, caffe2, onnx, export
FORMATS = {sample.__name__: sample for sample in SAMPLES}


class TooSlowError(BaseException):
    pass


def too_slow(*_):
    raise TooSlowError


def outcome(format, draw, folder):
    name, arguments, options = FORMATS[format](draw, folder)
    binary = dict.fromkeys((".dat", ".pb", ".onnx"), mutated_bytes) | {".pt2": mutated_archive}
    mutated = binary.get(Path(name).suffix, mutated_text)
    data = (folder / name).read_bytes()
    for _ in range(draw.choice([1, 1, 1, 2, 3])):
        data = mutated(data, draw)
    (folder / name).write_bytes(data)
    signal.alarm(MOST_SECONDS)
    try:
        netkiln.load(*arguments, **options).mlir(draw.choice(["kiln"] * 3 + ["kernels"]))
    except netkiln.NetkilnError as error:
        return "out of memory" if isinstance(error.__cause__, MemoryError) else "refused"
    except (Exception, TooSlowError):
        print(f"{folder} {options}\n{traceback.format_exc(-4)}", flush=True)
        return "fault"
    finally:
        signal.alarm(0)
    return "model"


def main(format, count, seed="0"):
    resource.setrlimit(resource.RLIMIT_DATA, (MOST_BYTES, MOST_BYTES))
    signal.signal(signal.SIGALRM, too_slow)
    warnings.simplefilter("ignore")
    warnings.simplefilter("error", RuntimeWarning)  # NumPy's, which users would see
    outcomes = Counter()
    for number in range(int(count)):
        folder = Path(tempfile.mkdtemp(prefix=f"mutant-{format}-{number}-"))
        outcomes[found := outcome(format, random.Random(f"{seed} {number}"), folder)] += 1
        if found != "fault":
            shutil.rmtree(folder)
    print(dict(outcomes))
    return bool(outcomes["fault"])


if __name__ == "__main__":
    sys.path.append(str(ROOT / "tools"))
    sys.exit(main(*sys.argv[1:]))
