"""The options that steer compilation."""

from dataclasses import dataclass
from fractions import Fraction
from typing import Annotated, Any, Literal

import typer

from netkiln.cli.arguments import assignments
from netkiln.support import NetkilnError, require
from netkiln.support.image import Image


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
    image_inputs: Annotated[
        list[str] | None,
        typer.Option(
            "--image",
            metavar="NAME",
            help="Take this input as uint8 NHWC frames, and compute (x / 255 - mean) / std.",
        ),
    ] = None
    mean: Annotated[
        str | None, typer.Option(metavar="R,G,B", help="For --image.", show_default="0")
    ] = None
    std: Annotated[
        str | None, typer.Option(metavar="R,G,B", help="For --image.", show_default="1")
    ] = None
    channel_order: Annotated[
        str | None,
        typer.Option(
            metavar="FRAME[:MODEL]",
            help="For --image: the frame's channels, such as BGR or RGBA, and the model's if they "
            "are not RGB.",
        ),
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
            "images": self.images(),
        }

    def images(self) -> dict[str, Image]:
        is_described = any(x is not None for x in (self.mean, self.std, self.channel_order))
        require(
            self.image_inputs or not is_described,
            "--mean, --std and --channel-order describe an input; name it with --image",
        )
        order, _, model_order = (self.channel_order or "").upper().partition(":")
        mean, std = _numbers("--mean", self.mean or "0"), _numbers("--std", self.std or "1")
        image = Image(mean, std, order=order or None, model_order=model_order or "RGB")
        return dict.fromkeys(self.image_inputs or (), image)


def _numbers(flag: str, text: str) -> list[float]:
    try:
        return [float(Fraction(number)) for number in text.split(",")]
    except (ValueError, ArithmeticError) as error:
        raise NetkilnError(f"{flag} {text} must be numbers with commas between them") from error
