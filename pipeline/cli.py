"""The `shardwright` command. Results go to standard output, and the rest to standard error."""

import contextlib
import logging
import os
import signal
import sys
import warnings
from collections.abc import Sequence
from typing import Any, NoReturn

from shardwright.errors import ShardwrightError, StillRunning, UsageError
from shardwright.pipeline import arguments, startup
from shardwright.runtime import processes

_BEAM_COMMANDS = ("convert", "validate", "audit", "stats")
_INTERRUPTED = 130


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
    command, verbose = None, "--verbose" in argv
    try:
        command, given = _parse(argv)
        if owns_process:
            _set_logging(verbose)
            startup.tune(lean_beam=command in _BEAM_COMMANDS and not given["beam_args"])
        from shardwright.pipeline import commands

        if owns_process and command in _BEAM_COMMANDS:
            startup.fork_decoders(given.get("workers"))
        with contextlib.ExitStack() as stack:
            if command in _BEAM_COMMANDS:
                from shardwright.pipeline.runners import Runner

                show, workers = not given.pop("quiet"), given.pop("workers", None)
                runner = Runner(
                    given.pop("beam_args"), workers, show_progress=show, command=command
                )
                given["runner"] = stack.enter_context(runner)
            status: int = getattr(commands, command)(**given)
        return status
    except ShardwrightError as error:
        if verbose:
            logging.exception("Traceback, as --verbose asks")
        _say(f"error: {error}" if error.exit_status else str(error))
        return error.exit_status
    except StillRunning as interrupt:
        _say(str(interrupt))
        return _INTERRUPTED
    except KeyboardInterrupt:
        resume = "Stopped. Finished shards are kept: run the same command again to resume."
        _say(resume if command == "convert" else "Stopped.")
        return _INTERRUPTED
    except MemoryError:
        _say("error: Memory ran out. Use fewer --workers, or a smaller --batch or --max-pixels.")
        return 1
    except BrokenPipeError:
        return 1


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


def _say(message: str) -> None:
    from shardwright.views.text import printable

    print(printable(message), file=sys.stderr)
