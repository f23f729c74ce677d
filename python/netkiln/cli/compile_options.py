"""The options that steer compilation."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal

import typer

from netkiln.cli.arguments import assignments


@dataclass(frozen=True)
class CodeOptions:
    """Those that choose the generated code, which is what `verify` checks."""

    target: Annotated[str, typer.Option(help="cpu (this machine), or see `netkiln targets`.")] = (
        "cpu"
    )
    untuned: Annotated[
        bool, typer.Option("--untuned", help="Use IREE's code generator for every op.")
    ] = False
    no_winograd: Annotated[
        bool,
        typer.Option("--no-winograd", help="Only direct convolutions: slower, in less memory."),
    ] = False
    precision: Annotated[
        Literal["f32", "f16", "bf16"],
        typer.Option(help="Of the factors of products. Sums stay in float32."),
    ] = "f32"


@dataclass(frozen=True)
class CompileOptions(CodeOptions):
    """Those of a command that writes an artifact."""

    input_layouts: Annotated[
        list[str] | None,
        typer.Option("--input-layout", metavar="NAME=NHWC", help="Take an input in this layout."),
    ] = None
    output_layouts: Annotated[
        list[str] | None,
        typer.Option("--output-layout", metavar="NAME=NHWC", help="Give an output in this layout."),
    ] = None
    external_weights: Annotated[
        bool, typer.Option("--external-weights", help="Keep the weights in an .irpa beside it.")
    ] = False

    def __post_init__(self) -> None:
        self.keywords()  # a malformed option should not wait for the model to be read

    def keywords(self) -> dict[str, Any]:
        """The arguments that `Model.compile` and `Model.mlir` share."""
        return {
            "target": self.target,
            "tuned": not self.untuned,
            "winograd": not self.no_winograd,
            "precision": self.precision,
            "input_layouts": assignments("--input-layout", self.input_layouts),
            "output_layouts": assignments("--output-layout", self.output_layouts),
        }
