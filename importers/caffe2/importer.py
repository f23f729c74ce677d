"""From a pair of nets to a program."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from netkiln.dialect import Program, Value
from netkiln.importers.caffe2.blobs import Blob, Int8, tensor_of, with_companions
from netkiln.importers.caffe2.builder import NetBuilder
from netkiln.importers.caffe2.files import find_net, read_net, read_value_info
from netkiln.importers.caffe2.interface import Interface, find_interface
from netkiln.importers.caffe2.interpreter import check_supported, run_net
from netkiln.importers.caffe2.net import Net
from netkiln.importers.caffe2.seeded import seeded_init_net
from netkiln.importers.caffe2.shape_info import read_shape_info
from netkiln.importers.names import how_to_give_shape
from netkiln.importers.request import Imported, Request
from netkiln.support import NetkilnError, concerning, require
from netkiln.support.specs import Seeded


def import_model(request: Request) -> Imported:
    walk, (predict_path, weights) = request.walk, _locate(request)
    predict, declared = read_net(predict_path), read_value_info(predict_path.parent)
    if isinstance(weights, Seeded):
        init, listed = seeded_init_net(predict, predict_path.parent)
        declared = listed | declared
    else:
        init = Net() if weights is None else read_net(weights)
    require(
        predict.free_blobs() or not init.free_blobs(),
        f"{predict_path} looks like an init net, and {weights} like a predict net; swap them",
    )
    require(
        predict.free_blobs() or predict.external_outputs or not request.inputs,
        f"{predict_path} is an init net, with no graph; name the predict net, and pass this as "
        "weights= (--weights)",
    )
    with concerning(predict_path):
        described, quantization = read_shape_info(predict)
        made = init.written()
        declared = {name: spec for name, spec in described.items() if name not in made} | declared
        interface = find_interface(predict, init, request, declared)
    with concerning(weights):
        init = init.needed_for(with_companions(interface.weights))
        check_supported(init, walk)

    program = Program()
    with program.defining(interface.inputs) as main:
        b, workspace = NetBuilder(program.weights), dict[str, Blob]()
        with concerning(weights):
            run_net(b, walk, init, workspace, role="stored")
        b.is_initializing = False
        with concerning(predict_path), _suspecting_placeholders(interface, workspace):
            workspace |= {
                name: Int8(value, *quantization[name]) if name in quantization else value
                for name, value in main.inputs.items()
            }
            walk.define(main.inputs)
            run_net(b, walk, interface.net, workspace)
            known = walk.conclude(b, interface.outputs)
            main.finish({name: tensor_of(workspace[name], name) for name in known})
    return Imported(program)


def _locate(request: Request) -> tuple[Path, Path | Seeded | None]:
    if not request.model.is_dir():
        return request.model, request.weights
    predict = find_net(request.model, "predict_net")
    if predict is None:
        raise NetkilnError(f"{request.model} holds no predict_net.pb or predict_net.pbtxt")
    return predict, request.weights or find_net(request.model, "init_net")


@contextmanager
def _suspecting_placeholders(interface: Interface, made: dict[str, Blob]) -> Iterator[None]:
    """An init net may fill an input with one element, which then passes for a weight."""
    blobs = ((name, made.get(name)) for name in interface.weights)
    suspects = [name for name, blob in blobs if isinstance(blob, Value) and blob.size == 1]
    try:
        yield
    except NetkilnError as error:
        if interface.inputs or not suspects:
            raise
        raise NetkilnError(
            f"{error}. The init net fills {suspects[0]!r} with one element; if that is an input, "
            f"{how_to_give_shape(suspects[0])}"
        ) from error
