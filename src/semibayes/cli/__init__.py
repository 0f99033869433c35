"""The `semibayes` command. Its modules import numerical libraries only inside commands, so that help is quick."""

import io
import os
import sys
import warnings
from collections.abc import Sequence
from typing import Annotated, Any

import typer

import semibayes as sb
from semibayes.cli.fits import mean, quantile
from semibayes.cli.predict import predict
from semibayes.cli.questions import check, compare, effects
from semibayes.cli.startup import hasten
from semibayes.cli.study import study
from semibayes.cli.wording import in_options

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
for _command in (quantile, mean, predict, effects, check, compare, study):
    app.command(no_args_is_help=True)(_command)


def _show_version(asked: bool) -> None:
    if asked:
        print(f"semibayes {sb.__version__}")
        raise typer.Exit


@app.callback(context_settings={"help_option_names": ["--help", "-h"]})
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version and exit.")
    ] = False,
) -> None:
    """Bayesian semiparametric regression: how an effect changes along a covariate and across the distribution.

    Try: semibayes quantile example:wages "log(wage) ~ education + s(experience)" --tau 0.1,0.5,0.9
    """


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    print(f"Warning: {in_options(str(message))}", file=sys.stderr)


def _run(arguments: Sequence[str] | None) -> None:
    try:
        try:
            app(arguments, prog_name="semibayes")
        finally:
            if sys.stdout is not None:
                sys.stdout.flush()  # while a failure can still be reported
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # or Python would try the same output again as it exits
        sys.exit(1 if isinstance(error, BrokenPipeError) else f"Error: the results could not be written. {error}")


def main(arguments: Sequence[str] | None = None) -> None:
    """Run the command and exit: 0 on success, 1 for a failure, 2 for bad input, 130 after Ctrl-C."""
    hasten()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a narrow locale must not lose a finished fit
    with warnings.catch_warnings():
        warnings.simplefilter("default", sb.FitWarning)
        warnings.showwarning = _show_warning
        try:
            _run(arguments)
        except sb.InputError as error:
            print(f"Error: {in_options(str(error))}", file=sys.stderr)
            sys.exit(2)
        except MemoryError:
            sys.exit("Error: there is not enough memory for this job. Use fewer rows, terms or draws.")
