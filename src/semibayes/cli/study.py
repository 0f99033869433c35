"""The command that reproduces a paper's experiment."""

import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

import semibayes as sb
from semibayes.cli.options import option


class Paper(StrEnum):
    YANG_HUANG = "yang-huang"
    WU = "wu"


def study(
    paper: Annotated[Paper, typer.Argument(metavar="PAPER", help="Whose experiment to run.")],
    output: Annotated[Path, option("Study", "The folder for the results. A stopped study resumes from it.", "DIR")],
    replicates: Annotated[
        int | None, option("Study", "Data sets for each setting: by default 100 for yang-huang, 500 for wu.", "N")
    ] = None,
    seed: Annotated[int, option("Study", "Sets all the data sets and draws.", "N")] = 0,
    normal_u: Annotated[
        bool, option("Study", "For yang-huang: u is normal, as printed, and not uniform.", None, "--normal-u")
    ] = False,
    full_grid: Annotated[
        bool, option("Study", "For yang-huang: every method at every n, error law and quantile.", None, "--full-grid")
    ] = False,
    workers: Annotated[int | None, option("Where", "Local processes; by default one for each core.", "N")] = None,
    scheduler: Annotated[str | None, option("Where", "A Dask scheduler, such as tcp://HOST:8786.", "ADDRESS")] = None,
) -> None:
    """Reproduce a paper's experiment, as CSV tables, PNG figures and one HTML page."""
    if paper is Paper.WU and (normal_u or full_grid):
        raise sb.InputError("--normal-u and --full-grid are options of the yang-huang study.")
    from semibayes.studies.papers.reproduce import Run, reproduce_wu, reproduce_yang_huang

    run = Run(output, replicates, seed, workers, scheduler)
    try:
        write_up = reproduce_wu(run) if paper is Paper.WU else reproduce_yang_huang(run, normal_u, full_grid)
    except KeyboardInterrupt:
        print("Stopped. The finished tasks are saved: run the same command to resume.", file=sys.stderr)
        raise
    print(f"{write_up.headline()}\n\nThe whole study is in {output / 'index.html'}")
    if failed := len(write_up.tables["failures"]):
        sys.exit(
            f"Error: {failed:,} fits failed: see {output / 'failures.csv'}. Running the command again retries them."
        )
