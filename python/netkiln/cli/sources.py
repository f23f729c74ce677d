"""The options that say which model to read, and how."""

import re
import sys
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, TypeAlias

import typer

import netkiln
from netkiln.cli.arguments import assignments, one_size_choice, repeated_assignments
from netkiln.cli.feeds import read_feeds
from netkiln.support import Array, NetkilnError, Shape, TensorSpec, concerning, quoted, require
from netkiln.support.progress import showing
from netkiln.support.specs import parse_spec

ModelPath: TypeAlias = Annotated[
    Path, typer.Argument(help="A Caffe2, NNEF, FlexFlow, ONNX, torch.export or TorchScript model.")
]
InputChoice: TypeAlias = dict[str, Array | TensorSpec | Shape]


@dataclass(frozen=True)
class ModelOptions:
    """The options that describe a model."""

    weights: Annotated[Path | None, typer.Option(help="The file with the weights.")] = None
    seeded: Annotated[
        bool, typer.Option("--seeded", help="Draw the weights from a seed, for benchmarks.")
    ] = False
    inputs: Annotated[
        list[str] | None,
        typer.Option(
            "--input",
            metavar="NAME=1x3x8x8[xf32]",
            help="An input's shape and type, or an .npy file that has them. A word in place of a "
            "size, as in [batch]x20, is a symbol. To compile several fixed shapes, repeat the "
            "name.",
        ),
    ] = None
    input_archive: Annotated[
        Path | None,
        typer.Option(
            "--inputs",
            metavar="FILE.npz",
            help="Arrays by name, which give the inputs' shapes and types. --input overrides one.",
        ),
    ] = None
    outputs: Annotated[
        list[str] | None,
        typer.Option("--output", metavar="NAME", help="Cut the model at this tensor."),
    ] = None
    overrides: Annotated[
        list[str] | None,
        typer.Option(
            "--override", metavar="NODE.SETTING=VALUE", help="What a FlexFlow file leaves out."
        ),
    ] = None
    state: Annotated[
        list[str] | None,
        typer.Option(
            metavar="INPUT=OUTPUT", help="Keep this output as that input of the next run."
        ),
    ] = None
    sizes: Annotated[
        list[str] | None,
        typer.Option("--size", metavar="SYMBOL=N", help="A symbol's largest value."),
    ] = None
    format: Annotated[
        str | None,
        typer.Option(
            help="caffe2, nnef, flexflow, onnx, export or torchscript, if not recognised."
        ),
    ] = None

    def load(self, model: Path) -> "netkiln.Model":
        with showing("reading the model"):
            return netkiln.load(model, inputs=self.input_choices(), **self.keywords())

    def keywords(self) -> dict[str, Any]:
        """The arguments of `netkiln.load` and `netkiln.inspect`, apart from the inputs."""
        require(not (self.seeded and self.weights), "give either --weights or --seeded")
        return {
            "weights": netkiln.SEEDED if self.seeded else self.weights,
            "outputs": self.outputs,
            "format": self.format,
            "overrides": _by_node(self.overrides),
            "state": assignments("--state", self.state),
            "sizes": one_size_choice(self.sizes),
        }

    @cached_property
    def arrays(self) -> dict[str, Array]:
        """The inputs that were given as files."""
        return read_feeds(list(filter(_names_a_file, self.inputs or ())), self.input_archive)

    def input_choices(self) -> list[InputChoice]:
        """The nth shapes of all inputs belong together. An input that has only one keeps it."""
        written = [argument for argument in self.inputs or () if not _names_a_file(argument)]
        shapes = repeated_assignments("--input", written)
        count = max(map(len, shapes.values()), default=1)
        for name, texts in shapes.items():
            problem = f"give {name!r} one shape or {count}, not {len(texts)}"
            require(len(texts) in (1, count), problem)
        return [
            {**self.arrays, **{k: self._spec(k, x[number % len(x)]) for k, x in shapes.items()}}
            for number in range(count)
        ]

    def one_input_choice(self) -> InputChoice:
        choice, *others = self.input_choices()
        require(not others, "give each --input once")
        return choice

    def _spec(self, name: str, text: str) -> TensorSpec | Shape:
        """A bare shape keeps the type of the array that it overrides.

        In place of an array without axes, it is the value of a number, as in `--input k=5`.
        """
        spec, array = parse_spec(text), self.arrays.get(name)
        if isinstance(spec, TensorSpec) or array is None or not array.ndim:
            return spec
        with concerning(f"input {name!r}"):
            return TensorSpec(spec, array.dtype)


def _names_a_file(argument: str) -> bool:
    return argument.lower().endswith((".npy", ".npz"))


def print_assumptions(assumptions: Sequence[netkiln.Assumption]) -> None:
    nodes = defaultdict(list)
    for node, setting, value in assumptions:
        nodes[f"{setting}={value!r}"].append(node)
    if nodes:
        lines = "".join(f"\n  {what} for {quoted(names, 3)}" for what, names in nodes.items())
        remedy = "--override NODE.SETTING=VALUE changes one"
        print(f"assumed, since the file leaves them out ({remedy}):{lines}", file=sys.stderr)


def _by_node(arguments: list[str] | None) -> dict[str, dict[str, str]]:
    overrides: dict[str, dict[str, str]] = defaultdict(dict)
    for argument in arguments or ():
        parts = re.fullmatch(r"([^.=]+)\.(\w+)=(.*)", argument)
        if parts is None:
            raise NetkilnError(f"--override {argument} must have the form softmax.axis=1")
        overrides[parts[1]][parts[2]] = parts[3]
    return overrides
