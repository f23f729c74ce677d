"""The `netkiln` command. Running or inspecting an artifact does not import the compiler."""

import sys
import warnings

import typer

from netkiln._cli import compiling, describing, inspecting, running, verifying
from netkiln._errors import NetkilnError

app = typer.Typer(
    help="Compiles trained neural networks to .vmfb files, and runs them.",
    epilog="Example: netkiln compile predict_net.pb --weights init_net.pb -o net.vmfb",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for commands in compiling.app, running.app, inspecting.app, verifying.app, describing.app:
    app.add_typer(commands)


def main() -> None:
    warnings.formatwarning = lambda message, *_, **__: f"warning: {message}\n"
    try:
        app()
    except NetkilnError as error:
        sys.exit(f"error: {error}")
    except ModuleNotFoundError as error:
        sys.exit(f"error: {error}; this command needs netkiln installed without --no-deps")
