"""The command line. It only passes options on, and imports the rest late so that `--help` is quick."""

from __future__ import annotations

import atexit
import gc
import os
import signal
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, NoReturn, TextIO

import click

import tracediff

if TYPE_CHECKING:
    from tracediff.api.output import Output

Decorator = Callable[[Callable[..., None]], Callable[..., None]]
BAD_INPUT = 2
GATE_STATUS = {"regression": 1, "inconclusive": 3}
CLEARING_UP_S = 10


def _together(*options: Decorator) -> Decorator:
    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


reading = _together(
    click.option("--config", multiple=True, metavar="GLOB", help="Only these configurations."),
    click.option("--rank", multiple=True, type=int, metavar="R", help="Only these ranks."),
    click.option("--rules", metavar="FILE", help="Your own kernel classes and step labels (TOML)."),
    click.option("--label", "labels", multiple=True, metavar="PHASE=REGEX", help="Your own step label."),
    click.option("--gpu-track", metavar="NAME", help="The category, process or thread that holds the kernels."),
    click.option("--allow-partial", is_flag=True, help="Read what there is of a cut-off trace."),
    click.option(
        "--engine",
        type=click.Choice(["auto", "trace-processor"]),
        default="auto",
        help="What reads Chrome JSON.",
    ),
    click.option("--jobs", "-j", type=click.IntRange(1), metavar="N", help="Files read at once.  [default: all cores]"),
    click.option("--scheduler", metavar="ADDRESS", help="Read on a Dask cluster that shares the files."),
)
showing = _together(
    click.option(
        "--format",
        "format_",
        type=click.Choice(["text", "markdown", "json", "csv", "html"]),
        help="For stdout.  [default: text]",
    ),
    click.option(
        "-o",
        "--output",
        "outputs",
        multiple=True,
        metavar="FILE",
        help="Write a file; the suffix picks the format. Repeatable.",
    ),
    click.option("--top", type=click.IntRange(1), metavar="N", help="Rows in each table, even if within noise."),
    click.option("--phase", multiple=True, metavar="P", help="Only these phases, such as decode."),
    click.option("--verbose", "-v", is_flag=True, help="List the files that were passed over."),
)
by_class = click.option(
    "--class", "kernel_class", multiple=True, metavar="C", help="Only rows of these classes, such as gemm."
)
judging = click.option(
    "--threshold",
    type=float,
    default=1.0,
    show_default=True,
    metavar="PCT",
    help="The least change that counts, in percent.",
)


class _CompareByDefault(click.Group):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        named = not args or args[0] in (*self.commands, "--help", "-h", "--version")
        return super().parse_args(ctx, args if named else ["compare", *args])


@click.group(cls=_CompareByDefault, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(tracediff.__version__, prog_name="tracediff")
def cli() -> None:
    """Compare two GPU profiler traces and name the kernels behind a regression.

    \b
    tracediff BASE CURRENT        the same as: tracediff compare BASE CURRENT

    Each side is a trace, a folder, .zip or .tar.gz of traces, or a snapshot. Two timing tables
    (aiter's tuned CSVs, cuDNN's attention results), or two folders of them, can be compared too.
    """


@cli.command()
@click.argument("paths", nargs=-1, metavar="BASE CURRENT")
@click.option("--base", multiple=True, metavar="RUN", help="A base run. Repeat it for run-to-run noise.")
@click.option("--current", multiple=True, metavar="RUN", help="A current run. Repeatable.")
@showing
@by_class
@judging
@click.option("--fail-on-regression", is_flag=True, help="Exit with 1 for a regression, 3 if inconclusive.")
@click.option("--regression-report", metavar="FILE", help="ATOM's regression_report.json, to set beside the traces.")
@click.option("--base-results", metavar="PATH", help="benchmark_serving JSON of the base, or a folder of them.")
@click.option("--current-results", metavar="PATH", help="The same for the current side.")
@click.option("--changelog", nargs=2, metavar="BASE CURRENT", help="Two versions of perf-changelog.yaml.")
@click.option("--changelog-key", metavar="KEY", help="The config key to quote their entries for.")
@click.option("--post", metavar="OWNER/REPO#N", help="Add or update a comment on this GitHub issue.")
@reading
def compare(paths: tuple[str, ...], base: tuple[str, ...], current: tuple[str, ...], **given: Any) -> None:
    """Rank the kernels that changed between two runs, or the rows of two timing tables."""
    if len(paths) == 2:
        base, current = (paths[0], *base), (paths[1], *current)
    elif len(paths) == 1 and bool(base) != bool(current):
        base, current = base or paths, current or paths
    elif paths or not (base and current):
        raise click.UsageError("give two runs: BASE and CURRENT")
    results = _all_or_none(given, "base_results", "current_results")
    changelog = _all_or_none(given, "changelog", "changelog_key")
    gate, post, kernel_class = given.pop("fail_on_regression"), given.pop("post"), given.pop("kernel_class")
    if post:
        from tracediff import github

        target = github.parse_target(post)
    inputs = [
        *base,
        *current,
        *(results or ()),
        *(changelog[0] if changelog else ()),
        given["regression_report"],
    ]
    show = _Showing(given, tracediff.Report, inputs)
    with _reading(given) as options:
        report = tracediff.compare(
            base, current, results=results, changelog=changelog and (*changelog[0], changelog[1]), **options
        )
    report = report.filter(phase=show.phase, kernel_class=kernel_class)
    show(report, report.result.skipped)
    if post:
        try:
            _say(f"Posted: {github.post_comment(target, report.to_markdown(show.top))}")
        except tracediff.TraceDiffError as error:
            _finish([*report.errors, str(error)])
    _finish(report.errors, GATE_STATUS.get(report.verdict, 0) * gate)


@cli.command()
@click.argument("run")
@showing
@by_class
@reading
def summary(run: str, kernel_class: tuple[str, ...], **given: Any) -> None:
    """Show one run's kernels by phase and class."""
    show = _Showing(given, tracediff.Run, [run])
    with _reading(given) as options:
        overview = tracediff.summary(run, **options).filter(phase=show.phase, kernel_class=kernel_class)
    show(overview, overview.result.skipped)
    _finish(overview.errors)


@cli.command()
@click.argument("base")
@click.argument("current", required=False)
@click.option("--tuned", multiple=True, metavar="TABLE", help="Look each shape up in aiter's tuned CSV. Repeatable.")
@click.option("--untuned", metavar="FILE", help="Write the shapes that need tuning, as CSV for aiter's tuner.")
@click.option("--gfx", metavar="ARCH", help="Such as gfx950, where the trace does not name its GPU.")
@showing
@judging
@reading
def gemm(base: str, current: str | None, untuned: str | None, **given: Any) -> None:
    """Rank GEMMs by shape, and check them against aiter's tuned tables."""
    if (untuned or given["gfx"]) and not given["tuned"]:
        raise click.UsageError("--untuned and --gfx need --tuned TABLE")
    show = _Showing(given, tracediff.GemmReport, [base, current, *given["tuned"]], untuned)
    with _reading(given) as options:
        report = tracediff.gemm(base, current, phase=show.phase, **options)
    if untuned:
        report.save_untuned(untuned)
    show(report, report.skipped)
    _finish(report.errors)


@cli.command()
@click.argument("run")
@click.option("-o", "--output", required=True, metavar="FILE", help="The snapshot to write, of any name.")
@reading
def snapshot(run: str, output: str, **given: Any) -> None:
    """Store a small stand-in for a run or an artifact."""
    with _reading(given) as options:
        tracediff.snapshot(run, output, **options)
    _say(f"Wrote {output}")


def _all_or_none(given: dict[str, Any], first: str, second: str) -> tuple[Any, Any] | None:
    values = given.pop(first), given.pop(second)
    if any(values) != all(values):
        raise click.UsageError(f"--{first} and --{second} go together".replace("_", "-"))
    return values if all(values) else None


class _Showing:
    """Takes its options out of `given`, and checks them before anything is read."""

    def __init__(
        self, given: dict[str, Any], kind: type[Output], inputs: Sequence[str | None], extra: str | None = None
    ) -> None:
        from tracediff.api.output import refuse_to_overwrite

        self.format, self.outputs, self.top, self.phase, self.verbose = map(
            given.pop, ("format_", "outputs", "top", "phase", "verbose")
        )
        for path in self.outputs:
            kind.format_of(path, self.format)
        if extra and os.path.realpath(extra) in map(os.path.realpath, self.outputs):
            raise tracediff.InputError(extra, "it is named for two outputs; choose another name for one")
        refuse_to_overwrite(
            [*self.outputs, *filter(None, [extra])], [path for path in (*inputs, given["rules"]) if path]
        )

    def __call__(self, output: Output, skipped: Sequence[tuple[str, str]] = ()) -> None:
        for file, reason in skipped if self.verbose else ():
            _say(f"Passed over {file}: {reason}")
        for path in self.outputs:
            output.save(path, self.top, self.format)
        written = {output.format_of(path, self.format) for path in self.outputs}
        if self.format in (None, "text") or self.format in written:
            colour = sys.stdout.isatty() and not os.environ.get("NO_COLOR")
            content = output.to_text(self.top, colour).encode()
        else:
            content = output.to_bytes(self.format, self.top)
        try:
            click.echo(content, nl=False)
        except OSError as error:
            _give_up_on(sys.stdout)
            if not isinstance(error, BrokenPipeError):
                raise tracediff.InputError("standard output", f"cannot be written: {error.strerror}") from None


@contextmanager
def _reading(given: dict[str, Any]) -> Iterator[dict[str, Any]]:
    address = given.pop("scheduler")
    options = {**given, "progress": sys.stderr.isatty()}
    if not address:
        yield options
        return
    from tracediff.api.cluster import dask_executor

    with dask_executor(address) as executor:
        yield {**options, "executor": executor}


def _say(message: str) -> None:
    from tracediff.render.document import printable

    try:
        click.echo(printable(message), err=True)
    except OSError:  # the files and the exit status still count
        _give_up_on(sys.stderr)


def _give_up_on(stream: TextIO) -> None:
    """Or Python tries to write it again as it exits."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def _finish(errors: Sequence[str], status: int = 0) -> NoReturn:
    for error in errors:
        _say(f"Error: {error}")
    sys.exit(BAD_INPUT if errors else status)


@contextmanager
def _exiting_on_signals() -> Iterator[None]:
    """Unwinding stops the workers and removes temporary files, so a second Ctrl-C must not cut it short."""
    deaf_until, status = 0.0, 0

    def stop(number: int, _: object) -> None:
        nonlocal deaf_until, status
        if time.monotonic() >= deaf_until:
            deaf_until, status = time.monotonic() + CLEARING_UP_S, 128 + number
            sys.exit(status)

    for number in signal.Signals:
        if number.name in ("SIGINT", "SIGTERM", "SIGHUP") and signal.getsignal(number) != signal.SIG_IGN:  # as by nohup
            signal.signal(number, stop)
    try:
        yield
    finally:
        if status:  # NumPy and SQLite can turn the exit into an error of their own
            sys.exit(status)


def main() -> None:
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # its idle threads cost more than they could save here
    os.environ.setdefault("NUMPY_MADVISE_HUGEPAGE", "0")  # clearing huge pages is wasted on short-lived columns
    gc.set_threshold(20_000)  # a trace's many small tuples hold no cycles
    atexit.register(gc.freeze)  # spares a garbage collection at exit
    for name in ("stdout", "stderr"):
        if getattr(sys, name) is None:  # closed by whoever started the command
            setattr(sys, name, open(os.devnull, "w"))  # noqa: SIM115
    try:
        with _exiting_on_signals():
            cli(prog_name="tracediff")
    except tracediff.TraceDiffError as error:
        _finish([str(error)])
    except OSError as error:
        _give_up_on(sys.stdout)
        _finish([str(error)])
