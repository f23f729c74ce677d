"""The arguments that say which model to read, and how."""

import re
import sys
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Literal, TypeAlias

import typer

import netkiln
from netkiln.cli.arguments import assignments, repeated_assignments
from netkiln.support import NetkilnError, Shape, TensorSpec, quoted, require, specs
from netkiln.support.specs import parse_spec

ModelPath: TypeAlias = Annotated[
    Path, typer.Argument(help="A Caffe2, NNEF, FlexFlow, ONNX, torch.export or TorchScript model.")
]
Weights: TypeAlias = Annotated[Path | None, typer.Option(help="The file with the weights.")]
Seeded: TypeAlias = Annotated[
    bool, typer.Option("--seeded", help="Draw the weights from a seed, for benchmarks.")
]
Shapes: TypeAlias = Annotated[
    list[str] | None,
    typer.Option(
        "--input",
        metavar="NAME=1x3x8x8[xf32]",
        help="An input's shape and type. A word in place of a size, as in [batch]x20, is a symbol. "
        "To compile several fixed shapes, repeat the name.",
    ),
]
State: TypeAlias = Annotated[
    list[str] | None,
    typer.Option(
        "--state", metavar="INPUT=OUTPUT", help="Keep this output as that input of the next run."
    ),
]
Bounds: TypeAlias = Annotated[
    list[str] | None, typer.Option("--size", metavar="SYMBOL=N", help="A symbol's largest value.")
]
Cuts: TypeAlias = Annotated[
    list[str] | None, typer.Option("--output", metavar="NAME", help="Cut the model at this tensor.")
]
Overrides: TypeAlias = Annotated[
    list[str] | None,
    typer.Option(
        "--override", metavar="NODE.SETTING=VALUE", help="What a FlexFlow file leaves out."
    ),
]
Format: TypeAlias = Annotated[
    str | None,
    typer.Option(help="caffe2, nnef, flexflow, onnx, export or torchscript, if not recognised."),
]
Target: TypeAlias = Annotated[
    str, typer.Option(help="cpu (this machine), or see `netkiln targets`.")
]
InputLayouts: TypeAlias = Annotated[
    list[str] | None,
    typer.Option("--input-layout", metavar="NAME=NHWC", help="Take an input in this layout."),
]
OutputLayouts: TypeAlias = Annotated[
    list[str] | None,
    typer.Option("--output-layout", metavar="NAME=NHWC", help="Give an output in this layout."),
]
ExternalWeights: TypeAlias = Annotated[
    bool, typer.Option("--external-weights", help="Keep the weights in an .irpa beside it.")
]
NoWinograd: TypeAlias = Annotated[
    bool, typer.Option("--no-winograd", help="Only direct convolutions: slower, in less memory.")
]
Precision: TypeAlias = Annotated[
    Literal["f32", "f16", "bf16"],
    typer.Option(help="Of the factors of products. Sums stay in float32."),
]
Untuned: TypeAlias = Annotated[
    bool, typer.Option("--untuned", help="Use IREE's code generator for every op.")
]


def weights(path: Path | None, seeded: bool) -> Path | specs.Seeded | None:
    require(not (seeded and path), "give either --weights or --seeded")
    return netkiln.SEEDED if seeded else path


def print_assumptions(assumptions: Sequence[netkiln.Assumption]) -> None:
    nodes = defaultdict(list)
    for node, setting, value in assumptions:
        nodes[f"{setting}={value!r}"].append(node)
    if nodes:
        lines = "".join(f"\n  {what} for {quoted(names, 3)}" for what, names in nodes.items())
        remedy = "--override NODE.SETTING=VALUE changes one"
        print(f"assumed, since the file leaves them out ({remedy}):{lines}", file=sys.stderr)


def overrides(arguments: list[str] | None) -> dict[str, dict[str, str]]:
    overrides: dict[str, dict[str, str]] = defaultdict(dict)
    for argument in arguments or ():
        parts = re.fullmatch(r"([^.=]+)\.(\w+)=(.*)", argument)
        if parts is None:
            raise NetkilnError(f"--override {argument} must have the form softmax.axis=1")
        overrides[parts[1]][parts[2]] = parts[3]
    return overrides


def state(arguments: list[str] | None) -> dict[str, str]:
    return assignments("--state", arguments, "present")


def input_choices(arguments: list[str] | None) -> list[dict[str, TensorSpec | Shape]]:
    """The nth shapes of all inputs belong together. An input that has only one keeps it."""
    shapes = repeated_assignments("--input", arguments, "1x3x224x224")
    count = max(map(len, shapes.values()), default=1)
    for name, texts in shapes.items():
        require(len(texts) in (1, count), f"give {name!r} one shape or {count}, not {len(texts)}")
    return [
        {name: parse_spec(texts[number % len(texts)]) for name, texts in shapes.items()}
        for number in range(count)
    ]


def one_input_choice(arguments: list[str] | None) -> dict[str, TensorSpec | Shape]:
    choice, *others = input_choices(arguments)
    require(not others, "give each --input once")
    return choice
