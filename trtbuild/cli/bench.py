"""`trtbuild bench`."""

import math
from pathlib import Path
from typing import Annotated

import typer

from trtbuild.cli import output
from trtbuild.errors import ConfigError, Error
from trtbuild.outcome import Json

_LAYERS_SHOWN = 10


def command(
    directory: Annotated[Path, typer.Argument(metavar="DIR", help="A folder that `trtbuild build` wrote.")],
    baseline: Annotated[
        Path | None,
        typer.Option(
            metavar="OTHER", help="Fail if slower than this build's folder, or this saved --json output."
        ),
    ] = None,
    tolerance: Annotated[
        str,
        typer.Option(metavar="PERCENT", help="How much slower than the baseline is allowed, beyond noise."),
    ] = "5%",
    overrides: Annotated[
        list[str] | None,
        typer.Option(
            "--set", metavar="KEY=VALUE", help="A key of the config, as in benchmark.max_latency=5ms."
        ),
    ] = None,
    as_json: Annotated[
        bool, typer.Option("--json", help="Print the report, with the new timings, as JSON.")
    ] = False,
) -> None:
    """Check and time a finished build, perhaps on another machine."""
    with output.guarded(as_json):
        from trtbuild.bench.finished import bench_folder
        from trtbuild.cli import progress

        try:
            with progress.shown():
                report = bench_folder(directory, overrides or (), baseline, _share(tolerance))
        except Error as error:
            if not as_json and error.report and error.report["stages"]["benchmark"].get("runs"):
                _show(error.report)
            raise
        if as_json:
            output.print_json(report)
        else:
            _show(report)


def _share(text: str) -> float:
    """Without the sign, 0.05 could mean 5% or a twentieth of 1%."""
    try:
        share = float(text.removesuffix("%")) / 100
    except ValueError:
        share = math.nan
    if not 0 <= share < math.inf or (share and not text.endswith("%")):
        raise ConfigError(f"--tolerance {text} is not a percentage.", "Write it like --tolerance 5%.")
    return share


def _show(report: Json) -> None:
    from trtbuild.bench import gates
    from trtbuild.report import terminal

    record, console = report["stages"]["benchmark"], output.stdout()
    console.print(terminal.line(f"{report['name']}: {record['summary']}", "bold"))
    console.print(terminal.labelled(terminal.timings(report)))
    lines = []
    if record["check"]["passed"]:
        lines.append(f"The outputs match the ONNX model on {len(record['check']['samples'])} inputs.")
    for run in record["runs"]:
        if slowest := run.get("layers", [])[:_LAYERS_SHOWN]:
            lines.append(f"The slowest layers at {gates.where(run)}:")
            lines += [f"{layer['mean_ms']:9.4f} ms  {layer['name']}" for layer in slowest]
    lines += [
        f"{row['change']:+.1%} against the baseline at {row['at']} ({row['allowed']:.1%} allowed)."
        for row in record.get("baseline", [])
    ]
    for line in lines:
        console.print(terminal.line(line))
    for warning in record["warnings"]:
        console.print(terminal.line(f"warning: {warning}", "yellow"))
