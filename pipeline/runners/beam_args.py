"""Beam's options, checked."""

import argparse
import difflib
import importlib
from typing import Any

from shardwright.errors import UsageError
from shardwright.pipeline import arguments

ONLY_REMOTE = {"dry_run": "--dry-run", "num_workers": "--workers", "max_num_workers": "--workers"}


def parse_beam_args(args: list[str]) -> dict[str, Any]:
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
        commands = [*arguments.parsers()[1].values(), parser]
        known = [flag for command in commands for flag in command._option_string_actions]
        near = difflib.get_close_matches(name, known, n=1)
        hint = f"Did you mean {near[0]}?" if near and near[0] != name else "See --help."
        raise UsageError(f"{name} is not an option of this command or of Beam. {hint}")
    return {name: getattr(value, "value", value) for name, value in vars(given).items()}
