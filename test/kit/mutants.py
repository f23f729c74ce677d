"""Damaged copies of the tests' own models. Each must give a model or a NetkilnError.

python mutants.py FORMAT COUNT [SEED] prints the other outcomes, and keeps their files.
"""

import functools
import random
import re
import resource
import shutil
import signal
import sys
import tempfile
import traceback
import warnings
from collections import Counter
from pathlib import Path

import numpy as np

import netkiln
from mutations import mutated_archive, mutated_bytes, mutated_text

ROOT = Path(__file__).parents[2]
MOST_SECONDS, MOST_BYTES = 20, 6 << 30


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
