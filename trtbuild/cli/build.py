"""`trtbuild build`."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from trtbuild.cli import output
from trtbuild.errors import ConfigError, Error
from trtbuild.outcome import STAGES

if TYPE_CHECKING:
    from trtbuild.config import Loaded
    from trtbuild.pipeline.several import Finished

_SHAPES = "NAME:1x3x8x8"
INSTEAD_OF_TRTEXEC = {
    "--onnx": "Give the model's path alone: trtbuild build model.onnx",
    "--saveEngine": "Use -o DIR; the engine is DIR/model.engine.",
    "--loadEngine": "Use `trtbuild bench DIR`.",
    "--int8": "Use --set precision=int8 --set data.path=SAMPLES.",
    "--best": "Use --set precision=auto, and --set data.path=SAMPLES for the 8-bit types.",
    "--calib": "Use --set precision.calibration_cache=FILE.",
    "--fp8": "Use --set precision=fp8 --set data.path=SAMPLES.",
    "--workspace": "Use --set engine.workspace=4GiB.",
    "--memPoolSize": "Use --set engine.workspace=4GiB.",
    "--noTF32": "Use --set engine.tf32=false.",
    "--builderOptimizationLevel": "Use --set engine.optimization_level=N.",
    "--plugins": "Use --set engine.plugins=LIBRARY.",
    "--staticPlugins": "Use --set engine.plugins=LIBRARY.",
    "--versionCompatible": "Use --set engine.version_compatible=true.",
    "--skipInference": "Use --until engine.",
    "--buildOnly": "Use --until engine.",
    "--explicitBatch": "Leave it out: the batch is always explicit.",
    "--stronglyTyped": "Leave it out: the graph's types are always obeyed.",
}


def command(
    configs: Annotated[
        list[str],
        typer.Argument(metavar="CONFIG...", help="A config, a model, or the folder of a stopped build."),
    ],
    out: Annotated[
        Path | None,
        typer.Option(
            "--out", "-o", metavar="DIR", help="Default build/NAME. Several configs go to DIR/NAME."
        ),
    ] = None,
    until: Annotated[
        str | None, typer.Option(metavar="STAGE", help=f"Stop after: {', '.join(STAGES)}.")
    ] = None,
    overrides: Annotated[
        list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Override a key of the config.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the report as JSON.")] = False,
    no_cache: Annotated[
        bool, typer.Option("--no-cache", help="Neither read nor store the stages' results.")
    ] = False,
    strict: Annotated[
        bool, typer.Option("--strict", help="Fail on an invalid min or max, or a check that cannot be made.")
    ] = False,
    jobs: Annotated[int, typer.Option("--jobs", "-j", min=1, help="Build this many configs at a time.")] = 1,
    summary: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Append a Markdown summary to FILE.")
    ] = None,
    min_shapes: Annotated[
        str | None, typer.Option("--minShapes", metavar=_SHAPES, help="As in trtexec.")
    ] = None,
    opt_shapes: Annotated[
        str | None, typer.Option("--optShapes", metavar=_SHAPES, help="As in trtexec.")
    ] = None,
    max_shapes: Annotated[
        str | None, typer.Option("--maxShapes", metavar=_SHAPES, help="As in trtexec.")
    ] = None,
    shapes: Annotated[str | None, typer.Option("--shapes", metavar=_SHAPES, help="As in trtexec.")] = None,
    fp16: Annotated[bool, typer.Option("--fp16", help="Short for --set precision.type=fp16.")] = False,
    bf16: Annotated[bool, typer.Option("--bf16", help="Short for --set precision.type=bf16.")] = False,
) -> None:
    """Turn a model into a verified engine."""
    with output.guarded(as_json):
        if fp16 and bf16:
            raise ConfigError("--fp16 and --bf16 exclude each other.", "Keep one of them.")
        settings = [f"precision.type={'fp16' if fp16 else 'bf16'}"] * (fp16 or bf16) + (overrides or [])
        flags = {
            "min_shapes": min_shapes,
            "opt_shapes": opt_shapes,
            "max_shapes": max_shapes,
            "shapes": shapes,
        }
        from trtbuild.pipeline.request import Request, request

        requests: dict[str, Request | Error] = {}
        for given in configs:
            try:
                requests[given] = request(
                    _with_flags(given, flags, settings), out, until, not no_cache, strict, settings
                )
            except Error as error:
                if len(configs) == 1:
                    raise
                requests[given] = error

        from trtbuild.cli.progress import shown
        from trtbuild.pipeline.several import build_all

        page = _summary_file(summary)
        with shown():
            finished = build_all(requests, out if len(configs) > 1 else None, jobs)
        finished = [part for build in finished for part in (build.encoder, build) if part]
        if page:
            _append_summary(finished, page)
        is_one = len(finished) == 1 or (len(configs) == 1 and not as_json)
        (_print_one if is_one else _print_several)(finished, as_json)


def _with_flags(given: str, flags: dict[str, str | None], settings: list[str]) -> "str | Loaded":
    if not any(flags.values()):
        return given
    from trtbuild import config, folder

    if config.is_config(given) or folder.holds_build(Path(given)):
        raise ConfigError(
            f"trtexec's shape flags go with a model's path, and {given} is not one.",
            "Put the shapes under `profiles` in the config.",
        )
    return config.for_model(given, overrides=settings, **flags)


def _summary_file(chosen: Path | None) -> Path | None:
    """Tried before the build, so that a wrong path does not cost its result."""
    if not (named := chosen or os.environ.get("GITHUB_STEP_SUMMARY")):
        return None
    path = Path(named)
    try:
        if chosen:
            path.parent.mkdir(parents=True, exist_ok=True)
        path.open("a").close()
    except OSError as error:
        message = f"The summary cannot be written to {path}: {error.strerror}."
        if chosen:
            raise ConfigError(message, "Give --summary another file.") from error
        # A container may inherit the variable without the file.
        typer.echo(f"warning: $GITHUB_STEP_SUMMARY: {output.plain(message)}", err=True)
        return None
    return path


def _append_summary(finished: "list[Finished]", path: Path) -> None:
    from trtbuild.report import markdown

    with path.open("a", encoding="utf-8", errors="replace") as file:
        file.writelines(markdown.render(build.report) + "\n" for build in finished)


def _print_one(finished: "list[Finished]", as_json: bool) -> None:
    from trtbuild.report import terminal

    for build in finished:  # a model in parts has two
        if as_json:
            output.print_json(build.report)
        elif build.report["stages"]:
            output.stdout().print(terminal.summary(build.report, build.directory))
        if build.error:
            raise build.error


def _print_several(finished: "list[Finished]", as_json: bool) -> None:
    from trtbuild.report import terminal

    failures = [(build.report["name"], build.error) for build in finished if build.error]
    for name, error in failures:
        error.location = error.location or name
        output.print_error(error)
    reports = [build.report for build in finished]
    if as_json:
        output.print_json({"format": 1, "status": "failed" if failures else "ok", "builds": reports})
    else:
        output.stdout().print(terminal.table(reports))
    if failures:
        raise typer.Exit(failures[0][1].exit_status)
