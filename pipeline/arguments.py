"""The command line's grammar. It imports nothing heavy, so that `--help` is quick."""

import argparse
from typing import Any, NoReturn

from shardwright.errors import UsageError
from shardwright.recipe.option_table import GROUPS, flag

_BEAM = "Options that Beam knows, such as --runner DataflowRunner, are passed on to it."
_SPLIT = "take only this part, such as val, fold0+fold1 or 'train[:10%%]'"
_TARGET = "a dataset folder, or a file, folder or glob of anybody's TFRecords"
_SOURCE = "a manifest (file or glob), a folder, a zip or tar, or TFRecords; local, gs:// or s3://"
_MEASURED = {
    "layout", "image", "id", "columns", "text_encoding", "range", "max_file_mb", "limit", "label",
    "labels", "multi_label", "resize", "upscale", "filter", "resizer", "min_side", "max_aspect",
    "max_pixels", "split_column", "split", "folds", "stratify", "group", "seed", "no_shuffle",
    "sha256", "box_format", "rle", "mask", "no_label", "label_encoding", "channels", "window",
    "crop", "crop_margin", "transform", "annotations", "annotator", "frames", "mask_threshold",
    "clip_boxes", "caption", "target",
}  # fmt: skip
_USUAL = (
    "recipe", "image", "label", "resize", "quality", "split", "stratify", "group", "format",
    "base", "overwrite", "dry_run",
)  # fmt: skip
_KINDS: dict[str, dict[str, Any]] = {
    "int": {"type": int},
    "float": {"type": float},
    "list": {"action": "append"},
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}. See `{self.prog} --help`.")


class _ShortHelp(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: Any, **__: Any) -> None:
        for action in parser._actions:
            if action.option_strings and action.dest not in (*_USUAL, "help_all"):
                action.help = argparse.SUPPRESS
        parser.epilog = None
        parser.print_help()
        parser.exit()


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: Any, **__: Any) -> None:
        from importlib.metadata import version

        print(f"shardwright {version('shardwright')}")
        parser.exit()


def parsers() -> tuple[argparse.ArgumentParser, dict[str, argparse.ArgumentParser]]:
    """The main parser, and each command's own."""
    main = _Parser(
        "shardwright", description="Turns images into sharded TFRecords.", allow_abbrev=False
    )
    main.add_argument("--version", action=_Version, nargs=0, help="show the version")
    commands = main.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for define in (
        _convert,
        _validate,
        _audit,
        _diff,
        _inspect,
        _preview,
        _extract,
        _card,
        _stats,
        _recipe,
    ):
        name, summary = define.__name__.lstrip("_"), define.__doc__
        settings: dict[str, Any] = {"allow_abbrev": False, "add_help": define is not _convert}
        define(command := commands.add_parser(name, help=summary, description=summary, **settings))
        command.add_argument(
            "--json", action="store_true", help="print one JSON object, also on failure"
        )
    return main, dict(commands.choices)


def _convert(command: argparse.ArgumentParser) -> None:
    """convert images to sharded TFRecords"""
    command.usage = "%(prog)s SOURCE OUTPUT [options] [Beam options]"
    command.add_argument(
        "-h",
        "--help",
        action=_ShortHelp,
        nargs=0,
        default=argparse.SUPPRESS,
        help="show the usual options",
    )
    command.add_argument("--help-all", action="help", help="show every option")
    _add_source(command, several=True)
    command.add_argument(
        "output", metavar="OUTPUT", help="the dataset's folder; local, gs:// or s3://"
    )
    command.add_argument(
        "--max-rejected",
        metavar="N|P%",
        help="fail if more rows than this are rejected (default: 1%%)",
    )
    command.add_argument(
        "--overwrite", action="store_true", help="replace a dataset made with other settings"
    )
    command.add_argument(
        "--base",
        metavar="DATASET",
        help="keep the splits and label numbers of this earlier version",
    )
    command.add_argument(
        "--exclude", metavar="FILE", help="leave out the ids in this list, or in an audit's CSV"
    )
    command.add_argument(
        "--review", metavar="FILE", help="apply an audit's reviewed CSV, and remember it"
    )
    command.add_argument(
        "--append",
        action="store_true",
        help="add the source's rows to the dataset, replacing any of the same id",
    )
    command.add_argument(
        "--max-removed",
        metavar="N|P%",
        help="fail if an update would remove more rows (default: 10, or 20%% if that is more)",
    )
    command.add_argument(
        "--fresh",
        action="store_true",
        help="decide splits and label numbers anew, and reuse no image",
    )
    command.add_argument(
        "--reuse-transformed",
        action="store_true",
        help="reuse what the same --transform made before, as nothing that it reads has changed",
    )
    command.add_argument(
        "--strict", action="store_true", help="stop before the commit if there is any warning"
    )
    command.add_argument(
        "--allow-warning", action="append", metavar="CODE", help="let --strict accept this warning"
    )
    command.add_argument(
        "--dry-run", action="store_true", help="show what was understood, and write nothing"
    )
    _add_job(command)
    _add_recipe_options(command)


def _validate(command: argparse.ArgumentParser) -> None:
    """read every record again, and count them by label"""
    _add_target(command)
    command.add_argument(
        "--strict", action="store_true", help="fail on duplicates, leaks and absent labels"
    )
    command.add_argument("--report", metavar="FILE.html", help="also write a report page")
    _add_against_sources(command, "match each record to its row and source file")
    _add_job(command)


def _audit(command: argparse.ArgumentParser) -> None:
    """find leaks, near copies, bad images and lopsided labels"""
    command.add_argument("target", metavar="TARGET", help=f"{_TARGET}, or any source of `convert`")
    command.add_argument(
        "--model",
        nargs="?",
        const=True,
        metavar="NAME|FOLDER",
        help="also find wrong labels, outliers and shots of one scene, with a pretrained vision "
        "model (default facebook/dinov2-small)",
    )
    command.add_argument(
        "--embeddings", metavar="FILE", help="use these embeddings of your own in place of --model"
    )
    command.add_argument(
        "--predictions", metavar="FILE", help="judge the labels by your classifier's probabilities"
    )
    command.add_argument(
        "--save-embeddings", metavar="FILE", help="save the model's embeddings as Parquet"
    )
    command.add_argument("--csv", metavar="FILE", help="also write a table for convert --review")
    command.add_argument("--report", metavar="FILE.html", help="also write a page to review in")
    command.add_argument("--strict", action="store_true", help="fail on any finding")
    command.add_argument(
        "--label-key", metavar="KEY", help="the label's key in anybody's TFRecords"
    )
    command.add_argument(
        "--recipe",
        metavar="NAME|FILE.toml",
        help="read a source with this recipe, as `convert` would",
    )
    _add_source_access(command)
    _add_job(command)
    _add_recipe_options(
        command,
        _MEASURED - {"resize", "upscale", "filter", "resizer", "transform", "target"}
        | {"colour_map"},
    )


def _diff(command: argparse.ArgumentParser) -> None:
    """list what differs between two datasets"""
    command.add_argument("old", metavar="OLD", help=_TARGET)
    command.add_argument("new", metavar="NEW", help="the dataset to compare it with")


def _inspect(command: argparse.ArgumentParser) -> None:
    """show the keys of any TFRecords, and code that parses them"""
    command.add_argument("target", metavar="TARGET", help=_TARGET)


def _preview(command: argparse.ArgumentParser) -> None:
    """draw a captioned grid of samples"""
    _add_target(command)
    command.add_argument(
        "-o", "--output", metavar="FILE.png", required=True, help="the picture to write"
    )
    command.add_argument(
        "--grid",
        metavar="COLUMNSxROWS",
        default="6x4",
        help="how many samples to draw (default: 6x4)",
    )
    command.add_argument("--split", metavar="NAME", help=_SPLIT)
    command.add_argument(
        "--label", action="append", metavar="NAME", help="draw only samples with this label"
    )
    command.add_argument(
        "--ids", "--id", action="append", metavar="ID[,...]", help="draw only these samples"
    )
    _add_against_sources(command, "show each record beside its source")


def _extract(command: argparse.ArgumentParser) -> None:
    """write a dataset as files, for YOLO and other trainers, or with a manifest"""
    _add_target(command)
    command.add_argument(
        "folder", metavar="FOLDER", help="a new or empty folder; local, gs:// or s3://"
    )
    command.add_argument(
        "--layout",
        default="manifest",
        type=str.lower,
        metavar="NAME",
        help="coco, yolo, voc, imagefolder, or manifest (the default)",
    )
    command.add_argument("--split", metavar="NAME", help=_SPLIT)
    command.add_argument("--quiet", action="store_true", help="show no progress")


def _card(command: argparse.ArgumentParser) -> None:
    """write a README.md and a croissant.json that describe a dataset for publishing"""
    command.add_argument("dataset", metavar="DATASET", help="a folder that `convert` has written")
    command.add_argument(
        "--license", metavar="ID", help="the licence, such as cc-by-4.0; none is ever assumed"
    )
    command.add_argument("--description", metavar="TEXT", help="what the dataset is, as plain text")
    command.add_argument("--citation", metavar="FILE", help="a file that says how to cite it")


def _stats(command: argparse.ArgumentParser) -> None:
    """measure the mean and variance of each band or channel, in a source or a dataset"""
    _add_source(command)
    command.add_argument("--only-split", metavar="NAME", help="measure only the rows of this split")
    _add_job(command)
    _add_recipe_options(command, _MEASURED)


def _recipe(command: argparse.ArgumentParser) -> None:
    """list the packaged recipes, or print one to copy and edit"""
    command.add_argument("name", metavar="NAME", nargs="?", help="the recipe to print")


def _add_source(command: argparse.ArgumentParser, *, several: bool = False) -> None:
    merged = "; or several datasets to merge" if several else ""
    command.add_argument(
        "source", metavar="SOURCE", nargs="+" if several else None, help=_SOURCE + merged
    )
    command.add_argument(
        "--recipe",
        metavar="NAME|FILE.toml",
        help="a recipe file, or one that `shardwright recipe` lists; options override it",
    )
    command.add_argument(
        "--allow-code", action="store_true", help="run the transform that a recipe file names"
    )
    _add_source_access(command)


def _add_source_access(command: argparse.ArgumentParser) -> None:
    command.add_argument(
        "--image-root",
        metavar="DIR",
        help="the folder at which relative paths start (default: the manifest's)",
    )
    command.add_argument(
        "--allow-pickle", action="store_true", help="load pickled tables, which can run code"
    )
    command.add_argument(
        "--allow-private-hosts", action="store_true", help="fetch URLs whose hosts are not public"
    )


def _add_target(command: argparse.ArgumentParser) -> None:
    command.add_argument("target", metavar="TARGET", help=_TARGET)
    command.add_argument(
        "--label-key", metavar="KEY", help="the label's key in anybody's TFRecords"
    )


def _add_against_sources(command: argparse.ArgumentParser, purpose: str) -> None:
    command.add_argument("--against-sources", action="store_true", help=purpose)
    command.add_argument(
        "--source", metavar="SOURCE", help="where the source lies, if it has moved"
    )
    _add_source_access(command)


def _add_job(command: argparse.ArgumentParser) -> None:
    command.epilog = _BEAM
    command.add_argument(
        "--workers",
        type=int,
        metavar="N",
        help="how many of this machine's cores to use (default: all)",
    )
    command.add_argument("--quiet", action="store_true", help="show no progress")
    command.add_argument("--verbose", action="store_true", help="show Beam's log, and tracebacks")


def _add_recipe_options(command: argparse.ArgumentParser, only: set[str] | None = None) -> None:
    for title, options in GROUPS.items():
        group = command.add_argument_group(title)
        for name, option in options.items():
            if only is not None and name not in only:
                continue
            if option.kind == "switch":
                group.add_argument(flag(name), action="store_true", default=None, help=option.help)
            else:
                kind = _KINDS.get(option.kind, {})
                group.add_argument(flag(name), metavar=option.metavar, help=option.help, **kind)
