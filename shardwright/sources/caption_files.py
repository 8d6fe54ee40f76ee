"""Text files that hold the caption of the image of their name."""

import collections
import posixpath
import re
import shlex
from collections.abc import Collection, Iterator, Sequence

from shardwright import storage
from shardwright.errors import Reject, UsageError, some
from shardwright.manifest.rows import Row
from shardwright.notices import Notice
from shardwright.recipe.model import Recipe
from shardwright.runtime import limits
from shardwright.sources import accounting, pairing
from shardwright.sources.files import stem_of, suffix_of
from shardwright.sources.table import Source, Table
from shardwright.storage.text import not_text, to_utf8

SUFFIXES = (".txt", ".caption")
_NUMBER = re.compile(r"[+-]?\d*\.?\d+(e[+-]?\d+)?")
_LINES_EXAMINED = 5


def in_look(source: Source, pictures_each: int = 1) -> frozenset[str]:
    """Returns the captions among the files whose first bytes the look has read.

    `pictures_each` is the number of pictures that one caption describes, such as two for a pair.
    """
    seen = source.seen
    pictures = [name for own in (*seen.images.values(), *seen.videos.values()) for name in own]
    stems = {*pictures, *map(stem_of, pictures)} if seen.others else set()
    verdicts = collections.defaultdict[tuple[str, str], dict[str, bool]](dict)
    for name, head in seen.heads.items():
        if suffix_of(name) in SUFFIXES and stem_of(name) in stems and head.strip():
            verdicts[posixpath.dirname(name), suffix_of(name)][name] = _is_prose(head.decode())
    groups = (own for own in verdicts.values() if 2 * sum(own.values()) > len(own))
    found = frozenset(name for own in groups for name, is_prose in own.items() if is_prose)
    others = (name for own in seen.others.values() for name in own)
    named = sum(suffix_of(name) in SUFFIXES and stem_of(name) in stems for name in others)
    # Notes beside a few of the images are no captions.
    return found if 2 * named * pictures_each >= len(pictures) else frozenset()


def _is_prose(text: str) -> bool:
    """False for boxes, as YOLO, KITTI, DOTA and ICDAR write them, and for bare numbers."""
    lines = [re.split(r"[\s,;]+", line.strip()) for line in text.splitlines()[:_LINES_EXAMINED]]
    numbers = [sum(bool(_NUMBER.fullmatch(word)) for word in words) for words in lines]
    if any(count >= max(4, len(words) / 2) for count, words in zip(numbers, lines, strict=True)):
        return False
    return "\0" not in text and sum(numbers) < sum(map(len, lines))


class CaptionFiles:
    """Pairs a folder's caption files with its images. Names are relative to `source.folder`."""

    def __init__(
        self, source: Source, recipe: Recipe, names: Collection[str], images: Collection[str]
    ) -> None:
        self._source, self._lacking = source, list[str]()
        texts = [name for name in names if suffix_of(name) in SUFFIXES]
        if chosen := recipe.source.annotations:
            texts = [name for name in texts if _is_chosen(name, chosen)]
        # Some programs add the suffix to the image's whole name, as in `a.jpg.txt`.
        known = pairing.Images(images, lambda name: (stem_of(name), posixpath.basename(name)))
        self.of_image = collections.defaultdict[str, list[str]](list)
        for name in texts:
            for image in known.of(stem_of(name), posixpath.dirname(name)):
                self.of_image[image].append(name)
        if not self.of_image:
            among = f" in {some(chosen)}" if chosen else ""
            raise UsageError(f"No image in {source.folder} has a caption file of its name{among}.")
        self._refuse_rivals()
        self.files = {name for own in self.of_image.values() for name in own}

    def _refuse_rivals(self) -> None:
        """Two files for one image are often sentences and tags, and only one is meant."""
        if not (own := next((own for own in self.of_image.values() if len(own) > 1), None)):
            return
        folders = [posixpath.dirname(name) or "." for name in own]
        kinds = folders if len({*folders}) > 1 else map(suffix_of, own)
        options = " or ".join(f"--annotations {shlex.quote(kind)}" for kind in dict.fromkeys(kinds))
        raise UsageError(
            f"In {self._source.folder}, {some(own)} describe one image. Choose {options}."
        )

    def add(self, row: Row, images: Sequence[str]) -> list[str]:
        """Gives the row the caption of the first of these images that has one. Returns its file."""
        files = next((self.of_image[name] for name in images if name in self.of_image), [])
        row.cells["caption"] = ""
        if not files:
            self._lacking += images[:1]
            return []
        path, encoding = f"{self._source.folder}/{files[0]}", self._source.text_encoding
        try:
            data, _ = storage.at(path).read(path, limits.MANIFEST_ROW_CHARACTERS)
            row.cells["caption"] = to_utf8(data, encoding).decode().replace("\r\n", "\n").strip()
        except UnicodeError:
            row.problem = row.problem or Reject("not_text", f"In {files[0]}, {not_text(encoding)}")
        except storage.TooLarge:
            detail = f"{files[0]} is past the limit of 1 MiB for a caption. Shorten it."
            row.problem = row.problem or Reject("too_large", detail)
        except storage.Missing:
            detail = f"{files[0]} cannot be read. Replace it."
            row.problem = row.problem or Reject("missing_file", detail)
        return files

    def described(self, table: Table) -> Table:
        table.columns = [*table.columns, "caption"]
        table.inferred["caption"] = "caption"
        return table

    def warnings(self) -> Iterator[Notice]:
        if self._lacking:
            yield Notice(
                "images_without_caption",
                f"{len(self._lacking):,} image(s) have no caption file, and were stored with an "
                f"empty caption: {accounting.places(sorted(self._lacking))}.",
            )


def _is_chosen(name: str, chosen: Sequence[str]) -> bool:
    """True if --annotations names the file's suffix or its folder."""
    return suffix_of(name) in (one.lower() for one in chosen) or pairing.is_chosen(name, chosen)
