"""Times `Session.run` on models so small that only the cost of a call is left."""

from functools import partial

import numpy as np
import onnx

import netkiln
from timing import interleaved_medians

_WIDTH = 64
_LAYERS = "a = MatMul(x, v) b = Relu(a) y = MatMul(b, w)"
_RECURRENT = "a = MatMul(h, v) b = Add(a, x) g = Tanh(b) y = MatMul(g, w)"
_GRAPHS = {
    "fixed sizes": f"(float[1,{_WIDTH}] x) => (float[] y) {{ {_LAYERS} }}",
    "a symbolic batch": f"(float[n,{_WIDTH}] x) => (float[] y) {{ {_LAYERS} }}",
    "state": f"(float[1,{_WIDTH}] x, float[1,{_WIDTH}] h) => (float[] y, float[] g) "
    f"{{ {_RECURRENT} }}",
}


def _session(graph: str, state: dict[str, str]) -> netkiln.Session:
    proto = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21]> mlp {graph}')
    for name in "vw":
        weights = np.random.default_rng(0).standard_normal((_WIDTH, _WIDTH), np.float32) / _WIDTH
        proto.graph.initializer.append(onnx.numpy_helper.from_array(weights, name))
    return netkiln.Session(netkiln.load(proto, state=state).compile())


def main() -> None:
    feeds, out = ({name: np.ones((1, _WIDTH), np.float32)} for name in "xy")
    runs = {}
    for name, graph in _GRAPHS.items():
        session = _session(graph, {"h": "g"} if name == "state" else {})
        runs[name] = partial(session.run, feeds)
        runs[f"{name}, and out="] = partial(session.run, feeds, out=out)
    for name, median in interleaved_medians(runs, seconds=3).items():
        print(f"two layers with {name}: {median * 1e6:.1f} microseconds a call")


if __name__ == "__main__":
    main()
