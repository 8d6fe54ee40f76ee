"""A captioned grid of samples."""

import copy
import dataclasses
import io
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from PIL import Image, ImageDraw, PngImagePlugin

from shardwright.containers.fields import Fields
from shardwright.dataset import selection
from shardwright.dataset.stored import StoredDataset
from shardwright.encoding.load import load_row
from shardwright.encoding.samples import encode_row, units_of
from shardwright.errors import DataError, Reject, UsageError, choices, some
from shardwright.features.base import LoadedRow
from shardwright.features.caption import CaptionFeature
from shardwright.features.collection import Features
from shardwright.features.frames import FrameFeature
from shardwright.features.image import ImageFeature
from shardwright.features.protocols import Drawn, Measured, Tabulated, Tiled
from shardwright.features.splitter import Unit
from shardwright.features.tiles import TileFeature
from shardwright.imaging import encode
from shardwright.imaging.geometry import Region, size_of_region
from shardwright.imaging.tile import Tile, font
from shardwright.job.model import Job
from shardwright.manifest.privacy import public_name
from shardwright.manifest.rows import Row
from shardwright.manifest.vocabulary import Vocabulary
from shardwright.planning.blocks import count_units
from shardwright.views.text import printable
from shardwright.workspace.finished import with_ids

Cell = tuple[Image.Image | None, str, str]

Named = tuple[str, Fields]
SIGNATURE = b"Shardwright preview"
_LONGEST_GRID_SIDE = 30
_GAP, _LINE, _CAPTION_LINES = 8, 16, 4


class Wanted(NamedTuple):
    labels: Sequence[str] = ()
    ids: Sequence[str] = ()
    """Each is an id, or several with commas between."""

    def first(self, dataset: StoredDataset, samples: Iterable[Named], most: int) -> list[Named]:
        known = dataset.vocabulary.numbers
        if unknown := [label for label in self.labels if known and label not in known]:
            raise UsageError(f"There is no label {unknown[0]!r}. {choices(unknown[0], known)}")
        parts = {text: {part.strip() for part in text.split(",")} for text in self.ids}
        ids, labels = set(parts).union(*parts.values()), set(self.labels)
        ids |= {*map(public_name, ids)}
        fitting = (
            (name, fields)
            for name, fields in samples
            if (not ids or ids & {name, dataset.with_place(name, fields)})
            and (not labels or labels & {*dataset.label_names(fields)})
        )
        chosen = list(itertools.islice(fitting, most))
        names = {one for name, f in chosen for one in (name, dataset.with_place(name, f))}
        names |= {name for name in ids if public_name(name) in names}
        absent = sorted(n for text, own in parts.items() if text not in names for n in own - names)
        if (absent and len(chosen) < most) or (labels and not chosen):
            raise UsageError(
                f"No chosen sample of {dataset.target} has "
                f"{some(map(repr, absent or self.labels))}."
            )
        return chosen


_ALL = Wanted()


def _named(dataset: StoredDataset, part: str, wanted: Wanted) -> Iterator[Named]:
    if not wanted.ids:
        return (
            (dataset.id_of(fields) or "", fields) for _, fields in selection.samples(dataset, part)
        )
    return (
        (name or f"{shard.name}:{at}", fields)
        for shard, start, stop in selection.choose(dataset, part)
        for at, (name, fields) in itertools.islice(
            enumerate(with_ids(dataset, shard, required=False)), start, stop
        )
    )


def to_png(sheet: Image.Image) -> bytes:
    info = PngImagePlugin.PngInfo()
    info.add_text("Software", SIGNATURE.decode())
    sheet.save(buffer := io.BytesIO(), "PNG", pnginfo=info)
    return buffer.getvalue()


def picture(dataset: StoredDataset, fields: Fields, side: int) -> Image.Image | None:
    return _drawn(dataset.features, fields, dataset.vocabulary).render(side)


def _drawn(features: Features, fields: Fields, vocabulary: Vocabulary) -> Tile:
    tile, values = Tile(vocabulary), features.decode(fields)
    for key, feature in features.having(Drawn).items():
        feature.draw(key, values, tile)
    return tile


def grid(
    dataset: StoredDataset,
    split: selection.Choice,
    shape: str,
    wanted: Wanted = _ALL,
    *,
    shows_ids: bool = True,
) -> Image.Image:
    columns, rows, side = _parse(shape, dataset)
    streams = [_named(dataset, part, wanted) for part in selection.parts(dataset, split or None)]
    chosen = wanted.first(dataset, _in_turn(streams), columns * rows)
    cells = [
        (
            picture(dataset, f, side),
            _labels(dataset, f),
            dataset.with_place(name, f) if shows_ids else "",
        )
        for name, f in chosen
    ]
    return _compose(dataset, cells, columns, side)


def beside_sources(
    dataset: StoredDataset, job: Job, split: str | None, shape: str, wanted: Wanted = _ALL
) -> Image.Image:
    """Draws each record to the right of its source file, each with the label that it has."""
    columns, rows, side = _parse(shape, dataset)
    features = job.recipe.features
    image = next(iter(features.having(ImageFeature).values()), None)
    is_cut = bool(features.tiles or (image and image.crop))
    # The part that was cut out has a cell of its own, if it was changed afterwards.
    each = 3 if is_cut and image and (image.transform or image.resize) else 2
    columns += -columns % each
    stored = itertools.chain.from_iterable(
        itertools.islice(with_ids(dataset, shard), start, stop)
        for shard, start, stop in selection.choose(dataset, split)
    )
    chosen = wanted.first(dataset, stored, columns * rows // each)
    names = {name for name, _ in chosen}
    found = {row.id: row for row in job.open().rows if row.id in names}
    cells: list[Cell] = []
    for name, fields in chosen:
        row = _at_its_frame(job, found[name], fields) if name in found else None
        if row and is_cut:
            cells += _cut_cells(dataset, job, row, fields, side)[: each - 1]
        else:
            cells += [_source_cell(dataset, job, row, side)] * (each - 1)
        title = _titled(
            image.transform if image and image.transform else "record", dataset.label_names(fields)
        )
        title = ": ".join(filter(None, [title, caption_of(dataset.features, fields)]))
        cells.append((picture(dataset, fields, side), title, dataset.with_place(name, fields)))
    return _compose(dataset, cells, columns, side)


def _at_its_frame(job: Job, row: Row, fields: Fields) -> Row:
    """Returns the row with the range of the one frame that a record holds."""
    features = job.recipe.features
    if not isinstance(frames := features.splitter, FrameFeature):
        return row
    number, row = frames.unit_of(features.splitter_key, fields).number, copy.copy(row)
    row.unit_count = count_units(job, row)
    row.first_unit = frames.place_of(features, load_row(job, row), number)
    row.end_unit = row.first_unit + 1
    return row


def _source_cell(dataset: StoredDataset, job: Job, row: Row | None, side: int) -> Cell:
    if row is None:
        return None, "source: no such row", ""
    names = row.labels
    whole = job.recipe.features.changed(ImageFeature, lambda _, image: image.for_preview(2 * side))
    shown = dataclasses.replace(job, recipe=job.recipe.replace(features=whole))
    vocabulary = Vocabulary(
        dict.fromkeys(names, 0) | dataset.vocabulary.numbers, dataset.vocabulary.classes or 1
    )
    encoded = encode_row(shown, load_row(shown, row, vocabulary))
    if not encoded.samples:
        return None, f"source: {encoded.issues[0].reason}", f"row {row.place}"
    drawn = Features({key: whole[key] for key in whole.having(Drawn)})
    tile = _drawn(drawn, encoded.samples[0], dataset.vocabulary)
    return tile.render(side), _titled("source", names), f"row {row.place}"


def _cut_cells(dataset: StoredDataset, job: Job, row: Row, fields: Fields, side: int) -> list[Cell]:
    """The source with the part outlined, and the part. Of a huge source, only its surroundings."""
    features, loaded = job.recipe.features, load_row(job, row, Vocabulary())
    key = features.in_role("picture")[0]
    try:
        if loaded.problem:
            raise loaded.problem
        if isinstance(features.splitter, FrameFeature):
            loaded.frame = next(iter(units_of(features, loaded)), Unit(0)).frame
        (width, height), region = features.having(Tiled)[key].extent(key, loaded)
        for name, tiles in features.having(TileFeature).items():
            region = tiles.tile_of(name, fields)
        left, top, right, bottom = region
        reach = max(right - left, bottom - top, 500) if loaded.rasters else max(width, height)
        x, y = max(0, left - reach), max(0, top - reach)
        around = (x, y, min(width, right + reach), min(height, bottom + reach))
        whole, part = (_region(features, key, loaded, one) for one in (around, region))
    except Reject as reject:
        return [(None, f"source: {reject.reason}", f"row {row.place}")] * 2
    wide, high = size_of_region(around)
    whole.add_box(
        ((left - x) / wide, (top - y) / high, (right - x) / wide, (bottom - y) / high), ""
    )
    where = "{}x{} at {},{}".format(*size_of_region(region), left, top)
    return [
        (whole.render(side), _titled("source", row.labels), f"row {row.place}"),
        (part.render(side), "tile" if features.tiles else "crop", where),
    ]


def _region(features: Features, key: str, loaded: LoadedRow, region: Region) -> Tile:
    tile = Tile(Vocabulary())
    if key in loaded.pictures:
        tile.show(encode.rgb_of(loaded.pictures[key].part(region).decode(1)))
    else:
        loaded.tile = region
        tile.show_bands(features.having(Measured)[key].measure(key, loaded))
    return tile


def _titled(side: str, labels: Sequence[str]) -> str:
    return f"{side}: {', '.join(labels)}" if labels else side


def _parse(shape: str, dataset: StoredDataset) -> tuple[int, int, int]:
    found = re.fullmatch(r"(\d+)x(\d+)", shape.lower())
    if not found or not all(0 < int(side) <= _LONGEST_GRID_SIDE for side in found.groups()):
        raise UsageError(f"--grid is COLUMNSxROWS, such as 10x10, up to {_LONGEST_GRID_SIDE} each.")
    if not dataset.features.in_role("picture"):
        raise DataError(f"{dataset.target} holds no image or array. See `shardwright inspect`.")
    columns, rows = int(found[1]), int(found[2])
    side = max(128, min(384, 1400 // columns))
    return columns, rows, side * 3 // 2 if dataset.features.pair else side


def _in_turn(streams: Iterable[Iterator[Named]]) -> Iterable[Named]:
    return (f for turn in itertools.zip_longest(*streams) for f in turn if f is not None)


def _labels(dataset: StoredDataset, fields: Fields) -> str:
    features = dataset.features
    others = features.having(Tabulated).keys() - features.having(CaptionFeature).keys()
    cells = (f.cell(key, fields) for key, f in features.having(Tabulated).items() if key in others)
    labels = ", ".join(dict.fromkeys(filter(None, [*dataset.label_names(fields), *cells])))
    return ": ".join(filter(None, [labels, caption_of(features, fields)]))


def caption_of(features: Features, fields: Fields) -> str:
    """Returns a sample's first caption on one line, after the number of all if it has several."""
    texts = features.captions(fields)
    if not texts:
        return "(no caption)" if features.having(CaptionFeature) else ""
    return (f"(1 of {len(texts)}) " if len(texts) > 1 else "") + " ".join(texts[0].split())


def _compose(dataset: StoredDataset, cells: list[Cell], columns: int, side: int) -> Image.Image:
    if not cells:
        raise DataError(f"{dataset.target} holds no records.")
    columns = min(columns, len(cells))
    tallest = max((image.height for image, _, _ in cells if image), default=side)
    most = _CAPTION_LINES if dataset.features.having(CaptionFeature) else 1
    titles = [_wrapped(title, 13, side, most) for _, title, _ in cells]
    wide, high = side + _GAP, tallest + _LINE * (1 + max(1, *map(len, titles))) + _GAP
    sheet = Image.new(
        "RGB", (columns * wide + _GAP, -(-len(cells) // columns) * high + _GAP), "white"
    )
    pen = ImageDraw.Draw(sheet)
    for index, ((image, _, subtitle), lines) in enumerate(zip(cells, titles, strict=True)):
        left, top = _GAP + index % columns * wide, _GAP + index // columns * high
        pen.rectangle((left, top, left + side - 1, top + tallest - 1), "#f0f0f0")
        if image:
            sheet.paste(
                image, (left + (side - image.width) // 2, top + (tallest - image.height) // 2)
            )
        for at, line in enumerate(lines):
            pen.text((left, top + tallest + 2 + at * _LINE), line, "black", font(13))
        pen.text(
            (left, top + tallest + 2 + len(lines) * _LINE),
            _shortened(subtitle, 11, side),
            "#666",
            font(11),
        )
    return sheet


def _wrapped(text: str, size: int, width: int, most: int) -> list[str]:
    """Breaks text between words. The last of the `most` lines takes the rest, and is cut short."""
    lines: list[str] = []
    for word in text[: 200 * most].split(" ") if text else ():
        joined = f"{lines[-1]} {word}" if lines else ""
        if lines and (len(lines) == most or font(size).getlength(printable(joined)) <= width):
            lines[-1] = joined
        else:
            lines.append(word)
    return [_shortened(line, size, width) for line in lines]


def _shortened(text: str, size: int, width: int) -> str:
    text = printable(text[:200])
    while len(text) > 4 and font(size).getlength(text) > width:
        text = text[:-4] + "..."
    return text
