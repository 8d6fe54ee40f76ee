"""A job with everything decided. Workers get this value and nothing else."""

import dataclasses
import functools
import hashlib
import pickle
import uuid
from dataclasses import dataclass, field
from typing import Any, SupportsIndex

import cloudpickle

from shardwright import storage
from shardwright.errors import DataError, Reject, StorageError, UsageError
from shardwright.imaging.own_code import Code
from shardwright.manifest import privacy
from shardwright.manifest.columns import fill
from shardwright.manifest.rows import ListedRow, Row
from shardwright.manifest.vocabulary import Vocabulary
from shardwright.planning.earlier import Earlier
from shardwright.recipe.model import Recipe
from shardwright.runtime import parallel
from shardwright.sources import LAYOUTS
from shardwright.sources.files import folder_of
from shardwright.sources.reading import read_table
from shardwright.sources.rows import read_rows
from shardwright.sources.table import Source, Table
from shardwright.storage.account import Environment
from shardwright.storage.archives.unpacking import Place


@dataclass(frozen=True)
class Output:
    folder: str
    overwrite: bool = False
    max_rejected: str = "1%"
    own_steps: bool = False
    """The user's code may change samples, so nothing is known from an earlier run."""
    fresh: bool = False
    call: str = ""
    """A digest of the command, by which a rerun knows itself without reading the source."""
    follows: str = ""
    """The run that held the output when this job was launched. It takes over from no other."""
    base: str = ""
    exclude: str = ""
    """A file of ids to leave out."""
    reuse_transformed: bool = False
    is_draft: bool = False
    """It is the first pass of a conversion that acts on copies."""

    @property
    def is_own_base(self) -> bool:
        return bool(self.base) and storage.real(self.base) == storage.real(self.folder)


@dataclass(frozen=True)
class Job:
    source: Source
    layout: str
    root: str
    recipe: Recipe
    vocabulary: Vocabulary | None = None
    """Given from outside. Otherwise the labels are numbered when all rows have been read."""
    workers: int | None = None
    output: Output | None = None
    sample_bytes: int = 0
    """About how large a stored sample is."""
    source_bytes: int = 0
    """About how much is read for one."""
    slow_files: bool = False
    from_web: bool = False
    earlier: tuple[Earlier, ...] = ()
    """The first is the version that this one follows. Any other only lends its pixels."""
    copies: str = ""
    """A file of the groups of rows that are copies of each other, once they have been found."""
    shard_sizes: dict[str, list[int]] = field(default_factory=dict)
    """By split, those of a dataset that only changes its format."""
    code: Code | None = None
    all_cells: bool = False
    """The code reads the row, and may want any of its columns."""
    is_spread: bool = False
    """It is large, so it is planned and accounted for on many workers."""
    in_processes: bool = False
    """Work that is mostly Python may go to child processes of the launcher."""
    source_versions: dict[str, str] = field(default_factory=dict)
    """The tables and archives that the rows come from, each as the launcher found it."""
    unpacking: Place = field(default_factory=Place)
    environment: Environment = field(default_factory=Environment)
    token: str = field(default_factory=lambda: uuid.uuid4().hex)

    def stored_in(self, folder: str) -> "Job":
        """Returns the same job, which is pickled as the name of a file in `folder`.

        A runner pickles the job into each step, and its labels and code may take megabytes.
        """
        data = cloudpickle.dumps(self)
        digest = hashlib.sha256(data).hexdigest()
        storage.write(path := f"{folder}/job-{digest[:16]}", data)
        return _from_file(self.environment, path, digest)

    def __reduce_ex__(self, protocol: SupportsIndex) -> str | tuple[Any, ...]:
        if file := vars(self).get("file"):  # It is no field, so a changed copy lacks it.
            return _from_file, (self.environment, *file)
        return super().__reduce_ex__(protocol)

    @property
    def transcodes(self) -> bool:
        return LAYOUTS[self.layout].features is not None

    @property
    def base(self) -> Earlier | None:
        return self.earlier[0] if self.earlier and self.earlier[0].is_base else None

    @property
    def reuses_finished_rows(self) -> bool:
        """We cannot see what a transform reads, so only the user can vouch for its old results."""
        return not self.code or bool(self.output and self.output.reuse_transformed)

    def open(self, scratch: str | None = None) -> Table:
        table = read_table(self.layout, self.source, self.recipe, scratch)
        table.rows = read_rows(dataclasses.replace(table), self.recipe, all_cells=self.all_cells)
        return table

    def require_same_source(self) -> None:
        """Rows of one version of a source must not meet the pictures of another."""
        paths = list(self.source_versions)
        for path, version in zip(paths, parallel.fetch(storage.version, paths), strict=True):
            if version != self.source_versions[path]:
                raise DataError(f"{path} changed while the job ran. Run it again.")

    def public_text(self, text: str, row: Row | None = None) -> str:
        """Returns a message as it may be stored, without the folders of the job's files."""
        for cell in row.cells.values() if row else ():
            if "/" in cell or "\\" in cell:
                text = privacy.without_file(text, cell)
        places = [self.source.location, *self.source.others]
        if self.output:
            places += [self.output.folder, self.output.base, self.output.exclude]
        return privacy.without_folders(text, [self.root, *map(folder_of, places)])

    def listed(self, row: Row, reject: Reject) -> ListedRow:
        """Returns the line that lists a row which is left out."""
        return ListedRow.on(row, reject.kind, reject.reason, self.public_text(reject.detail, row))

    def paths(self, row: Row) -> dict[str, str]:
        """A row's files: each as it is written, and where it lies."""
        root = storage.join(self.root, row.folder) if row.folder else self.root
        paths = {}
        for template in () if row.record else self.recipe.features.path_templates:
            name = fill(template, row)
            path = paths[name] = storage.join(root, name)
            if self.source.is_remote and not (storage.is_url(path) or storage.at(path).shared):
                raise UsageError(
                    f"Row {row.place} names {path}, which Dataflow's workers cannot reach. Put "
                    "the file into a bucket, and give its gs:// path or --image-root."
                )
        return paths


def _from_file(_environment: Environment, path: str, digest: str) -> Job:
    """The environment is unpickled first, since reading the file may need its settings."""
    return _loaded(path, digest)


@functools.lru_cache(4)
def _loaded(path: str, digest: str) -> Job:
    data = storage.read(path)
    if hashlib.sha256(data).hexdigest() != digest:  # Unpickling runs code.
        raise StorageError(f"{path} is not the file that the launcher wrote. Run the job again.")
    job: Job = pickle.loads(data)
    vars(job)["file"] = path, digest
    return job
