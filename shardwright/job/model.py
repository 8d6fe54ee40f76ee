"""A job with everything decided. Workers get this value and nothing else."""

import dataclasses
import functools
import hashlib
import pickle
import uuid
from dataclasses import dataclass, field
from typing import Any

import cloudpickle

from shardwright import storage
from shardwright.dataset.card import Terms
from shardwright.errors import FileChanged, Reject, SourceChanged, UsageError
from shardwright.features.collection import Features
from shardwright.imaging.own_code import Code
from shardwright.job.previous import PreviousVersion
from shardwright.job.resources import JobFile, Resources
from shardwright.manifest import privacy
from shardwright.manifest.columns import fill
from shardwright.manifest.rows import Row, RowIssue
from shardwright.manifest.vocabulary import Vocabulary
from shardwright.recipe.model import Recipe
from shardwright.runtime import parallel
from shardwright.runtime.executor import Executor
from shardwright.sources import LAYOUTS
from shardwright.sources.files import folder_of
from shardwright.sources.reading import read_table
from shardwright.sources.reviews import Review
from shardwright.sources.rows import read_rows
from shardwright.sources.table import Source, Table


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
    review: str = ""
    """A table of drops and new labels, which the dataset will remember."""
    reuse_transformed: bool = False
    is_first_pass: bool = False
    """True for the first pass of a conversion that acts on near copies."""
    append: bool = False
    """The source's rows are added to those that the output holds, which is then its own base."""
    max_removed: str = ""
    strict: bool = False
    """A warning stops the job before its commit, unless `allowed_warnings` has its code."""
    allowed_warnings: tuple[str, ...] = ()

    @property
    def is_own_base(self) -> bool:
        return bool(self.base) and storage.real(self.base) == storage.real(self.folder)


@dataclass(frozen=True)
class Job:
    """All fields but `resources` may decide the result."""

    source: Source
    layout: str
    root: str
    recipe: Recipe
    vocabulary: Vocabulary | None = None
    """The labels, if they were given. Otherwise they are numbered when all rows have been read."""
    has_given_labels: bool = False
    """True if the vocabulary is that of --labels, and not the source's own."""
    output: Output | None = None
    sample_bytes: int = 0
    """About how large a stored sample is, which sizes the shards."""
    previous: tuple[PreviousVersion, ...] = ()
    """The version that this one follows, if any, comes first. Others only tell of pictures."""
    copies: str = ""
    """A file of the groups of rows that are copies of each other, once they have been found."""
    shard_sizes: dict[str, list[int]] = field(default_factory=dict)
    """The shards of each split, if a dataset only changes its format."""
    carried_features: Features | None = None
    """The features of the dataset that it appends to, which may be replaced before it ends."""
    review: Review | None = None
    """The drops and new labels of --review and of earlier reviews, if there are any."""
    code: Code | None = None
    all_cells: bool = False
    """The code reads the row, and may want any of its columns."""
    source_versions: dict[str, str] = field(default_factory=dict)
    """The tables and archives that the rows come from, each as the launcher found it."""
    licence_files: tuple[str, ...] = ()
    """The licence and citation files that are copied into the dataset."""
    stated_terms: tuple[Terms, ...] = ()
    """What the cards of a source of datasets say. It is written into such a file."""
    run_id: str = field(default_factory=lambda: uuid.uuid4().hex)
    resources: Resources = field(default_factory=Resources)

    def with_resources(self, **changes: Any) -> "Job":
        return dataclasses.replace(self, resources=dataclasses.replace(self.resources, **changes))

    def executor(self, *, reads_files: bool, decodes_files: bool = False) -> Executor:
        """Returns what runs some work of this job, given what that work does for itself.

        Buckets and archives are read by this process only. Work that calls `for_each_row` stays
        here too, since a child has no children of its own to outlive a crash.
        """
        stays = decodes_files or (reads_files and not self.resources.plain_files)
        return self.resources.executor(self.run_id, portable=self.is_portable and not stays)

    def save(self, folder: str) -> JobFile:
        data = cloudpickle.dumps(self)
        digest = hashlib.sha256(data).hexdigest()
        storage.write(path := f"{folder}/job-{digest[:16]}", data)
        return JobFile(path, digest)

    @property
    def is_portable(self) -> bool:
        """False with a feature of the user's own, or a function from Python that may keep state."""
        return self.recipe.features.are_built_in and not (self.code and self.code.token)

    @property
    def row_bytes(self) -> int:
        """About how much memory a row takes while it is under way."""
        return max(self.resources.source_bytes, self.sample_bytes)

    @property
    def transcodes(self) -> bool:
        return LAYOUTS[self.layout].features is not None

    @property
    def followed(self) -> PreviousVersion | None:
        """The dataset of which this job makes the next version."""
        return self.previous[0] if self.previous and not self.previous[0].is_first_pass else None

    @property
    def base(self) -> PreviousVersion | None:
        return self.followed if self.followed and self.followed.is_base else None

    @property
    def appends(self) -> bool:
        return bool(self.followed and self.followed.is_appended_to)

    @property
    def is_second_pass(self) -> bool:
        """True once the job has seen the pictures of all its rows."""
        return any(version.is_first_pass for version in self.previous)

    @property
    def reuses_finished_rows(self) -> bool:
        """We cannot see what a transform reads, so only the user can vouch for its old results."""
        if self.output and self.output.own_steps:
            return False
        return not self.code or bool(self.output and self.output.reuse_transformed)

    def open(self, scratch: str | None = None) -> Table:
        """Returns the source's table with all its rows in one stream."""
        table = read_table(self.layout, self.source, self.recipe, scratch)
        table.rows = read_rows(table.rows, table.columns, self.recipe, all_cells=self.all_cells)
        return table

    def require_same_source(self) -> None:
        """Rows of one version of a source must not meet the pictures of another."""
        paths = list(self.source_versions)
        for path, version in zip(paths, parallel.fetch(storage.version, paths), strict=True):
            if version != self.source_versions[path]:
                raise SourceChanged(f"{path} changed while the job ran. Run it again.")

    def public_text(self, text: str, row: Row | None = None) -> str:
        """Returns a message as it may be stored, without the folders of the job's files."""
        for cell in row.cells.values() if row else ():
            if "/" in cell or "\\" in cell:
                text = privacy.without_file(text, cell)
        places = [self.source.location, *self.source.others]
        if self.output:
            places += [self.output.folder, self.output.base, self.output.exclude]
            places += filter(None, [self.output.review])
        return privacy.without_folders(text, [self.root, *map(folder_of, places)])

    def issue(self, row: Row, reject: Reject) -> RowIssue:
        """Returns the issue that lists a row which is left out."""
        return RowIssue.on(row, reject.kind, reject.reason, self.public_text(reject.detail, row))

    def paths(self, row: Row) -> dict[str, str]:
        """Returns where each of a row's files lies, by the name that the row gives it."""
        root = storage.join(self.root, row.folder) if row.folder else self.root
        paths = {}
        for template in () if row.record else self.recipe.features.path_templates:
            name = fill(template, row)
            if not name and template in self.recipe.features.optional_templates:
                continue
            path = paths[name] = storage.join(root, name)
            if self.source.is_remote and not (storage.is_url(path) or storage.at(path).shared):
                raise UsageError(
                    f"Row {row.place} names {path}, which Dataflow's workers cannot reach. Put "
                    "the file into a bucket, and give its gs:// path or --image-root."
                )
        return paths


@functools.lru_cache(4)
def load(file: JobFile) -> Job:
    data = storage.read(file.path)
    if hashlib.sha256(data).hexdigest() != file.sha256:  # Unpickling runs code.
        raise FileChanged(f"{file.path} is not the file that the launcher wrote. Run it again.")
    job: Job = pickle.loads(data)
    return job
