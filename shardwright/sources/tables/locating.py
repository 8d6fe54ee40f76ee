"""Finds the tables in a folder, and the images that a table names."""

import posixpath
import re

from shardwright import storage
from shardwright.errors import Reject, UsageError, some
from shardwright.imaging import video_names
from shardwright.imaging.decoders import IMAGE_SUFFIXES
from shardwright.manifest.columns import ID_COLUMNS, IMAGE_COLUMNS, column_name, fill
from shardwright.manifest.split_names import split_of_folder, split_of_list, usual_order
from shardwright.sources.files import is_wanted, subfolders, suffix_of
from shardwright.sources.sniff import Sniffed
from shardwright.sources.table import Source, Table
from shardwright.sources.tables import grid, typed_tables

_IMAGE_NAME = re.compile("|".join(map(re.escape, IMAGE_SUFFIXES)).encode(), re.IGNORECASE)
_VIDEO_NAME = re.compile("|".join(map(re.escape, video_names.SUFFIXES)).encode(), re.IGNORECASE)
_OF_THE_HUB = re.compile(r"-\d{5}-of-\d{5}")
_FIRST_CELL = re.compile(r'^"?([^,;\t"\r\n]+)"?(?:[,;\t\r]|$)', re.MULTILINE)


def tables_in(seen: Sniffed) -> list[str]:
    """Returns the tables at the top or one folder down that name images, by file or by stem."""

    def names_images(name: str, head: bytes) -> bool:
        if name.endswith(".parquet") and (not seen.images or _OF_THE_HUB.search(name)):
            return True
        if not seen.images and re.search(rb"https?://", head):
            return True
        if not seen.images and _VIDEO_NAME.search(head):
            return True
        if _IMAGE_NAME.search(head) or name.endswith("metadata.parquet"):
            return True
        header, *ids = _FIRST_CELL.findall(head.decode()) or [""]
        titled = column_name(header) in (
            *IMAGE_COLUMNS,
            *ID_COLUMNS,
            "imageid",
            "img_id",
            "id_code",
        )
        return titled and not seen.stems.isdisjoint(ids)

    return [
        name
        for name, head in seen.heads.items()
        if name.count("/") < 2
        and _is_table(name, head)
        and "submission" not in name.lower()
        and names_images(name, head)
    ]


def _is_table(name: str, head: bytes) -> bool:
    if suffix_of(name) == ".txt":  # Flickr8k's captions.txt is CSV.
        titles = header_of(head)
        return "caption" in titles and not {*IMAGE_COLUMNS}.isdisjoint(titles)
    is_lines = suffix_of(name) == ".json" and typed_tables.has_object_on_each_line(head)
    return is_lines or suffix_of(name) in (".csv", ".tsv", ".jsonl", ".parquet")


def header_of(head: bytes) -> list[str]:
    """Roughly, for telling what kind of table it is. Of JSON Lines, these include the keys."""
    line = head.partition(b"\n")[0].decode()
    return [column_name(cell) for cell in re.split(r'[,;\t|:"{}]', line)]


def tables_of(source: Source) -> list[str]:
    names = tables_in(source.seen)
    if names and all(name.endswith(".parquet") and "metadata" not in name for name in names):
        names = [n for n in storage.walk(source.folder) if is_wanted(n, (".parquet",))]
        folders = sorted({posixpath.dirname(name) for name in names})
        if len(folders) == 1 or all(
            "=" in folder or split_of_folder(f"{folder}/") for folder in folders
        ):
            names.sort(key=lambda name: usual_order(split_of_list(name)))
            return [f"{source.folder}/{name}" for name in names]
        raise UsageError(
            f"{source.folder} holds Parquet in {some(folders)}. Give one as the source."
        )
    splits = set(map(split_of_list, names)) - {""}
    if len(names) != 1 and (not names or len(splits) < len(names)):
        raise UsageError(
            f"{source.folder} holds {some(names) or 'no table that names images'}. Give the table "
            "that is meant as the source, or pass --layout folders to use none."
        )
    ordered = sorted(names, key=lambda name: usual_order(split_of_list(name)))
    return [f"{source.folder}/{name}" for name in ordered]


def image_template(source: Source, table: Table) -> str | None:
    """Returns a template for the images, or None where a column of a usual name will do.

    One is needed where no name says which column it is, or where its cells lack their suffix.
    """
    usual = [name for name in table.columns if name in IMAGE_COLUMNS]
    if not usual and "url" in table.columns and not (source.is_folder and source.seen.images):
        return "url"
    head = [row.cells for row in table.peek() if not row.problem]
    naming = [
        name
        for name in usual or filter(None, table.columns)
        if 2 * sum(_names_image(cells.get(name, "")) for cells in head) > len(head)
    ]
    local = [name for name in naming if not storage.is_url(head[0].get(name, ""))]
    naming = local or naming
    stills = [name for name in naming if not video_names.is_named_so(head[0].get(name, ""))]
    naming = stills or naming  # A table of frames may say which video each is of.
    is_searched = source.is_folder or not (source.image_root or source.is_from_memory)
    if naming or len(usual) > 1 or not is_searched:
        return naming[0] if len(naming) == 1 and not usual else None
    column = (usual or table.columns)[0]
    if usual and _holders(source, table, column):  # The files have no suffix.
        return None
    suffixes = {
        "." + name.rpartition(".")[2]
        for names in source.seen.images.values()
        for name in names[:20]
    }
    templates = (f"{{{column}}}{suffix}" for suffix in sorted(suffixes))
    found = [template for template in templates if _holders(source, table, template)]
    if len(found) > 1:
        options = some(f"--image '{template}'" for template in found)
        raise UsageError(f"{source.folder}: {column!r} names several images. Choose: {options}.")
    return next(iter(found), None)


def _names_image(cell: str) -> bool:
    return grid.names_file([cell]) or storage.is_url(cell)


def image_folder(source: Source, table: Table, template: str, path: str) -> str:
    found = _holders(source, table, template)
    if table.root in found or not found:
        return table.root
    split = split_of_list(path[len(source.folder) :])
    own = [f for f in found if split and split_of_list(f"{f[len(source.folder) :]}/x") == split]
    own = own or [f for f in found if split and split_of_list(f[len(source.folder) :]) == split]
    if set(found) <= set(parts_beside(found[0], source)):
        return found[0]
    if len(own or found) > 1 and source.earlier_root:
        return source.earlier_root
    if len(own or found) > 1:
        options = some(f"--image-root {folder}" for folder in own or found)
        raise UsageError(f"The images of {path} lie in several folders. Choose: {options}")
    return (own or found)[0]


def parts_beside(folder: str, source: Source) -> list[str]:
    """A download may spread one set of images over `images_part_1`, `images_part_2` and so on."""
    above, _, name = folder.rpartition("/")
    if not (name[-1:].isdigit() and "images" in name.lower() and folder != source.folder):
        return []
    alike = (n for n in subfolders(above) if n.rstrip("0123456789") == name.rstrip("0123456789"))
    return [f"{above}/{name}" for name in alike]


def _holders(source: Source, table: Table, template: str) -> list[str]:
    try:
        names = [fill(template, row.cells) for row in table.peek(3) if not row.problem]
    except Reject:
        return []

    if not names or any(map(storage.is_url, names)):
        return []

    def holds(folder: str) -> bool:
        return any(storage.exists(storage.join(folder, name)) for name in names)

    if holds(table.root):
        return [table.root]
    return list(filter(holds, (f"{source.folder}/{name}"[:-1] for name in source.seen.folders)))
