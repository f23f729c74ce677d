"""The `netkiln` command. Running or inspecting an artifact does not import the compiler."""

import signal
import sys

import typer

from netkiln.cli import compiling, describing, inspecting, quantizing, running, verifying, wheels
from netkiln.support import NetkilnError
from netkiln.support.installation import require_compiler
from netkiln.support.limits import within_means

app = typer.Typer(
    help="Compiles trained neural networks to .vmfb files, and runs them.",
    epilog="Example: netkiln compile predict_net.pb --weights init_net.pb -o net.vmfb",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for commands in compiling, quantizing, running, inspecting, verifying, describing, wheels:
    app.add_typer(commands.app)


def _unwind(number: int, _: object) -> None:
    """As on Ctrl-C, so that the compiler ends and drafts are deleted."""
    sys.exit(128 + number)


def _run() -> None:
    try:
        with within_means("the command"):
            app()
    except ModuleNotFoundError as error:
        if (error.name or "").startswith(("netkiln.", "iree.compiler")):
            require_compiler("this command")
        raise NetkilnError(f"{error}; install netkiln again, with its dependencies") from error


def main() -> None:
    for name in {"SIGTERM", "SIGHUP"} & signal.Signals.__members__.keys():
        if signal.getsignal(number := signal.Signals[name]) == signal.SIG_DFL:
            signal.signal(number, _unwind)
    try:
        _run()
    except NetkilnError as error:
        sys.exit(f"error: {error}")
