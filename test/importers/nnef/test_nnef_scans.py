"""Scans give what tract gives, whether tract wrote them or a person did."""

import numpy as np
import onnx.numpy_helper
import onnx.parser
import pytest
import tract

import netkiln
from nnef_models import TRACT, write_model
from support import IMPORTER_PATHS, assert_same, runner

RANDOM = np.random.default_rng(0)
BODY = """
fragment step(sum: tensor<scalar>, a: tensor<scalar>, b: tensor<scalar>, gain: tensor<scalar>)
    -> (next: tensor<scalar>, product: tensor<scalar>)
{ next = tanh(sum * gain + a); product = next * b; }
"""


def normal(*shape):
    return RANDOM.standard_normal(shape).astype(np.float32)


def by_tract(runnable, model, feeds):
    return dict(
        zip(model.outputs, (y.to_numpy() for y in runnable.run(list(feeds.values()))), strict=True)
    )


def converted(folder, layer, gates, steps, *, directions=1, pulse=None):
    """An ONNX layer, as tract writes it."""
    original = onnx.parser.parse_model(
        f'<ir_version: 8, opset_import: ["": 17]> g (float[{steps}, 2, 4] x)'
        f" => (float[{steps}, {directions}, 2, 3] y) {{ y = {layer}(x, w, r, b) }}"
    )
    for name, shape in ("w", (3 * gates, 4)), ("r", (3 * gates, 3)), ("b", (6 * gates,)):
        original.graph.initializer.append(
            onnx.numpy_helper.from_array(normal(directions, *shape), name)
        )
    onnx.save(original, folder / "layer.onnx")
    model = tract.onnx().load(folder / "layer.onnx").into_model()
    if pulse:
        model.transform(tract.Pulse(str(pulse), symbol=steps))
    tract.nnef().write_model_to_dir(model, folder / "model")
    return folder / "model", model.into_runnable()


def scan(folder, chunks, outputs, *, body=BODY, more=""):
    feeds = {"a": normal(3, 6), "b": normal(3, 6), "start": normal(3, abs(chunks[0]))}
    statement = f"""({", ".join(f"y{at}" for at in range(len(outputs)))}) = tract_core_scan(
        body = 'step', scan = [('a', a, 1, {chunks[0]}), ('b', b, 1, {chunks[1]})],
        full = [('gain', gain)], state = [('sum', start, 'next')], output = {outputs}{more});"""
    write_model(folder, statement, feeds, {"gain": normal(3, 1)}, preamble=TRACT + body)
    return feeds


@pytest.mark.parametrize("path", IMPORTER_PATHS)
@pytest.mark.parametrize(
    ("layer", "gates", "directions"),
    [
        ('LSTM<hidden_size = 3, direction = "bidirectional">', 4, 2),
        ("GRU<hidden_size = 3, linear_before_reset = 1>", 3, 1),
        ('GRU<hidden_size = 3, direction = "bidirectional">', 3, 2),
    ],
)
def test_layers_of_any_length_start_afresh_on_each_run(layer, gates, directions, path, tmp_path):
    folder, runnable = converted(tmp_path, layer, gates, "S", directions=directions)
    model = netkiln.load(folder, inputs={"x": ("steps", 2, 4)})
    run = runner(model, path)
    for steps in 5, 2:
        feeds = {"x": normal(steps, 2, 4)}
        assert_same(run(feeds), by_tract(runnable, model, feeds))


@pytest.mark.slow
def test_a_pulsed_layer_goes_on_from_the_last_run(tmp_path):
    folder, runnable = converted(tmp_path, "LSTM<hidden_size = 3>", 4, "S", pulse=2)
    model, stream = netkiln.load(folder), runnable.spawn_state()
    session = netkiln.Session(model.compile())
    for feeds in ({"x": normal(2, 2, 4)} for _ in range(3)):
        assert_same(session.run(feeds), by_tract(stream, model, feeds))


@pytest.mark.parametrize("path", IMPORTER_PATHS)
@pytest.mark.parametrize(
    ("chunks", "outputs"),
    [
        ((2, 2), [("next", "full", 1, 2), ("product", "last", 0, 1), ("product", "full", 0, 3)]),
        (
            (-1, -1),
            [("next", "full", 1, -1), ("product", "full", 1, -1), ("product", "last", 0, 1)],
        ),
        ((1, 1), [("next", "last", 0), ("product", "full", 1)]),
    ],
)
def test_chunks_and_directions(chunks, outputs, path, tmp_path):
    feeds, model = scan(tmp_path, chunks, outputs), netkiln.load(tmp_path)
    runnable = tract.nnef().with_tract_transformers().load(tmp_path).into_runnable()
    assert_same(runner(model, path)(feeds), by_tract(runnable, model, feeds))


@pytest.mark.parametrize(
    ("chunks", "options", "message"),
    [
        ((4, 4), {}, "does not form chunks of 4"),
        ((1, -1), {}, "one direction"),
        ((1, 2), {}, "differ in their number of steps"),
        ((1, 1), {"more": ", skip = 1"}, "`skip`"),
        ((1, 1), {"body": BODY.replace("gain", "factor")}, "the body has no 'gain'"),
        ((1, 1), {"body": BODY.replace("tanh", "unheard_of")}, "not supported:\n  unheard_of x1"),
    ],
)
def test_scans_that_are_refused(chunks, options, message, tmp_path):
    scan(tmp_path, chunks, [("next", "last", 0, 1), ("product", "last", 0, 1)], **options)
    with pytest.raises(netkiln.NetkilnError, match=message):
        netkiln.load(tmp_path)
