"""The `shardwright` command. Results go to standard output, and the rest to standard error."""

import contextlib
import logging
import os
import signal
import sys
import warnings
from collections.abc import Sequence
from typing import Any, NoReturn

from shardwright.errors import OutOfMemory, ShardwrightError, StillRunning, UsageError
from shardwright.pipeline import arguments, startup
from shardwright.pipeline.outcome import Outcome, say, show
from shardwright.runtime import processes

_BEAM_COMMANDS = ("convert", "validate", "audit", "stats")


class _Interrupted(ShardwrightError):
    kind, retry = "interrupted", True
    exit_status = 130


class _Bug(ShardwrightError):
    kind = "internal"


def run() -> NoReturn:
    """The entry point. It owns the process, so it may take short cuts that a library may not."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    status = main(sys.argv[1:], owns_process=True)
    with contextlib.suppress(BrokenPipeError):
        sys.stdout.flush()
        sys.stderr.flush()
    processes.dismiss_all()
    if unpacking := sys.modules.get("shardwright.storage.archives.unpacking"):
        unpacking.finish()
    # Everything is closed by now. An orderly exit would wait for threads and unload Beam.
    os._exit(status)


def main(argv: Sequence[str], *, owns_process: bool = False) -> int:
    as_json = "--json" in argv
    error: ShardwrightError
    try:
        return show(_run_command(argv, owns_process), as_json=as_json)
    except BrokenPipeError:
        return 1
    except ShardwrightError as raised:
        error = raised
        if "--verbose" in argv:
            logging.exception("Traceback, as --verbose asks")
    except StillRunning as interrupt:
        error = _Interrupted(str(interrupt))
    except KeyboardInterrupt:
        resume = "Stopped. Finished shards are kept: run the same command again to resume."
        error = _Interrupted(resume if argv[0] == "convert" else "Stopped.")
    except MemoryError:
        error = OutOfMemory(
            "Memory ran out. Use fewer --workers, or a smaller --batch or --max-pixels."
        )
    except Exception as bug:
        show(Outcome(error=_Bug(f"{type(bug).__name__}: {bug}")), as_json=as_json)
        raise
    is_failure = error.exit_status and not isinstance(error, _Interrupted)
    say(f"error: {error}" if is_failure else str(error))
    return show(Outcome(error=error if error.exit_status else None), as_json=as_json)


def _run_command(argv: Sequence[str], owns_process: bool) -> Outcome:
    command, given = _parse(argv)
    if owns_process:
        _set_logging("--verbose" in argv)
        startup.tune(lean_beam=command in _BEAM_COMMANDS and not given["beam_args"])
    from shardwright.pipeline import commands

    if owns_process and command in _BEAM_COMMANDS:
        startup.fork_decoders(given.get("workers"))
    with contextlib.ExitStack() as stack:
        if command in _BEAM_COMMANDS:
            from shardwright.pipeline.runners import Runner

            is_shown, workers = not given.pop("quiet"), given.pop("workers", None)
            runner = Runner(
                given.pop("beam_args"), workers, show_progress=is_shown, command=command
            )
            given["runner"] = stack.enter_context(runner)
        outcome: Outcome = getattr(commands, command)(**given)
    return outcome


def _parse(argv: Sequence[str]) -> tuple[str, dict[str, Any]]:
    parser, own = arguments.parsers()
    if not argv:
        parser.print_help(sys.stderr)
        raise SystemExit(2)
    words = list(argv)
    if "--window" in words[:-1]:  # argparse would take -160,240 for an option.
        at = words.index("--window")
        words[at : at + 2] = ["=".join(words[at : at + 2])]
    known, rest = parser.parse_known_args(words)
    given = {name: value for name, value in vars(known).items() if value is not None}
    command = given.pop("command")
    if rest and command not in _BEAM_COMMANDS:
        raise UsageError(
            f"{rest[0]} is not an argument of `{command}`. See `{own[command].prog} --help`."
        )
    if command != "convert":  # Only its dry run does other work for JSON than for text.
        del given["json"]
    if command in _BEAM_COMMANDS:
        del given["verbose"]
        given["beam_args"] = rest
    return command, given


def _set_logging(verbose: bool) -> None:
    if verbose:
        logging.basicConfig(level=logging.INFO)
    else:
        logging.disable(logging.CRITICAL)
        warnings.simplefilter("ignore")
        warnings.showwarning = lambda *_, **__: None  # Libraries reset the filters.
        os.environ.setdefault("GRPC_VERBOSITY", "NONE")
