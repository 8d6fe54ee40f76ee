"""Beam's options, checked."""

import argparse
import difflib
import importlib
from typing import Any

from shardwright.errors import UsageError
from shardwright.pipeline import arguments

ONLY_REMOTE = {"dry_run": "--dry-run", "num_workers": "--workers", "max_num_workers": "--workers"}


def parse_beam_args(args: list[str], command: str | None) -> dict[str, Any]:
    """The Beam options that were given. Beam itself would ignore one that it does not know."""
    from shardwright.transforms import beam_private

    if any("dask" in arg.lower() for arg in args):
        importlib.import_module("apache_beam.runners.dask.dask_runner")  # It brings its options.
    parser = beam_private.options_parser()
    try:
        given, unknown = parser.parse_known_args(args)
    except argparse.ArgumentError as error:
        ours = ONLY_REMOTE.get(str(error.argument_name).lstrip("-"))
        raise UsageError(f"{error}. Did you mean {ours}?" if ours else f"{error}.") from error
    if unknown:
        name = unknown[0].partition("=")[0]
        own = arguments.parsers()[1][command]._option_string_actions if command else {}
        # Beam's other options are for other runners, and would do nothing on this machine.
        beams = parser._option_string_actions if "runner" in vars(given) else ["--runner"]
        near = difflib.get_close_matches(name, own, n=1, cutoff=0.7)
        near = difflib.get_close_matches(name, beams, n=1, cutoff=0.85) or near
        see = "See --help-all." if command == "convert" else "See --help."
        hint = f"Did you mean {near[0]}?" if near and near[0] != name else see
        raise UsageError(f"{name} is not an option of this command or of Beam. {hint}")
    return {name: getattr(value, "value", value) for name, value in vars(given).items()}


def only_for_dataflow(given: dict[str, Any]) -> list[str]:
    from apache_beam.options.pipeline_options import GoogleCloudOptions, WorkerOptions

    from shardwright.transforms import beam_private

    parser = beam_private.options_parser(GoogleCloudOptions, WorkerOptions)
    names = {action.dest for action in parser._actions} - {"impersonate_service_account"}
    return sorted(given.keys() & names)
