"""Makes an output a run's own, without changing the dataset that is there."""

import collections
import contextlib
import re
from collections.abc import Iterable

import msgspec

from shardwright import storage
from shardwright.dataset import card, metadata
from shardwright.dataset.exports import exports_for
from shardwright.dataset.exports.hugging_face import CARD
from shardwright.dataset.metadata import Metadata
from shardwright.errors import DataError, SourceChanged, UsageError, some
from shardwright.job.model import Job
from shardwright.notices import Notice
from shardwright.output import strict
from shardwright.planning.plan import Plan
from shardwright.planning.removals import stop_if_too_many
from shardwright.recipe.naming import index_name
from shardwright.storage.base import Conflict
from shardwright.workspace import locations
from shardwright.workspace.folder import HISTORY_SO_FAR, State, Workspace
from shardwright.workspace.settings import Settings
from shardwright.workspace.swap import complete_swap

LIST_FILES = ("rejected.csv", "filtered.csv", "adjusted.csv")
_ANY_COUNT = 918_273_645
# What a source may gain or lose from one version to the next, and what only chooses among rows.
_OF_ANY_UPDATE = r"recipe\.features\..*\.labels\..*|recipe\.source\.duplicates"
_OF_A_BASE = rf"{_OF_ANY_UPDATE}|recipe\.labels\.rename\..*"
# Naming the output as its own base says that this source is its next version.
_OF_ITS_OWN_BASE = (
    rf"{_OF_A_BASE}|source|other_sources|image_root|append|recipe\.source\.max_per_label"
)


def claim_output(job: Job, plan: Plan) -> None:
    """Claims the output and saves the plan. A runner may repeat this, even after a later job."""
    workspace = Workspace.of(job)
    # `convert` holds the lock throughout. A user's own pipeline at least respects it.
    with workspace.locked() if workspace.output.own_steps else contextlib.nullcontext():
        complete_swap(workspace)
        version, state = workspace.version(), workspace.state()
        if state is None or state.run != job.run_id:
            state = _take_over(job, plan, version, state)
    folders = locations.template_folders(job.recipe.features.path_templates)
    locations.remember(job.source.location, job.root, *job.source.others, *folders)
    public = [Notice(one.code, job.public_text(one.message)) for one in plan.warnings]
    if state.finished != job.run_id:
        storage.write(workspace.own(HISTORY_SO_FAR), plan.history)
    plan = msgspec.structs.replace(plan, warnings=public, history=b"")
    path, data = workspace.own("plan.json"), msgspec.json.encode(plan)
    if state.finished != job.run_id and storage.exists(path) and storage.read(path) != data:
        raise SourceChanged(f"{job.source.location} changed while the job ran. Run it again.")
    storage.write(path, data)


def refuse_other_settings(job: Job) -> None:
    workspace = Workspace.of(job)
    state, new, output = workspace.state(), Settings.of(job), workspace.output
    old = _settings_in_force(job, state)
    if state and state.was_refused and not _finished(workspace, state):
        return
    if output.overwrite or job.appends:  # `appending.fit` has compared all that matters.
        return
    ignored = (
        _OF_ITS_OWN_BASE if output.is_own_base else _OF_A_BASE if output.base else _OF_ANY_UPDATE
    )
    ignored += "".join(
        f"|{re.escape(f'recipe.labels.rename.{name}')}" for name in job.recipe.labels.rename
    )
    if not (differences := old.changes_to(new, output.folder, ignored) + _renumbered(job)):
        return
    if old.append:
        raise UsageError(
            f"{workspace.folder} holds rows that were appended from other sources. Pass --append "
            "to keep them, or --overwrite to have only the rows of this source."
        )
    if job.source.is_from_memory and not old.changes_to(new, output.folder, _OF_ITS_OWN_BASE):
        raise UsageError(
            f"{workspace.folder} holds a dataset made with other settings: its rows differ. "
            "Give it as `base` to update it, or pass overwrite=True to replace it."
        )
    if old.has_other_source(new, output.folder):
        remedy = (
            "To add this source's rows to it, pass --append. To discard its rows and keep only "
            "this source's, pass --overwrite."
        )
    else:
        remedy = (
            "To update it, repeat the options that it was made with. To convert it with the new "
            "ones, pass --overwrite."
        )
    raise UsageError(
        f"{workspace.folder} holds a dataset made with other settings: {some(differences)}. "
        f"{remedy} Or choose another output."
    )


def _renumbered(job: Job) -> list[str]:
    """Says which labels get other numbers from --labels. Those of the source are no setting."""
    if job.base or not (job.followed and job.vocabulary and job.has_given_labels):
        return []
    before, now = job.followed.metadata.vocabulary, job.vocabulary.numbers
    return [
        f"labels.{name} was {number} and is now {now[name]}"
        for name, number in before.items()
        if now.get(name, number) != number
    ]


def our_names(workspace: Workspace, state: State | None) -> set[str]:
    """Returns the files in the output that may be replaced or removed, because we wrote them."""
    names = workspace.written_names(state or State("", "", {}))
    finished = _finished(workspace, state)
    return names | {metadata.FILE_NAME} | (finished.file_names() if finished else set())


def refuse_foreign_files(workspace: Workspace, names: Iterable[str], foreign: set[str]) -> None:
    """Compares without letter case, as some disks do. `_ANY_COUNT` in a name is any number."""

    def blurred(name: str) -> str:
        return re.sub(r"\d+", "0", name.casefold())

    taken = collections.defaultdict(list)
    for path in foreign:
        for name in (path, *_folders_of(path)):
            taken[blurred(name)].append((name, name == path))
    for name in names if foreign else ():
        for wanted in (name, *_folders_of(name)):
            pattern = re.escape(wanted.casefold()).replace(str(_ANY_COUNT), r"\d+")
            for other, is_file in taken.get(blurred(wanted), ()):
                if (is_file or wanted == name) and re.fullmatch(pattern, other.casefold()):
                    raise UsageError(
                        f"{workspace.path(other)} has a name that the dataset needs, and "
                        "Shardwright did not write it. Move it, or choose another output."
                    )


def foreign_names(workspace: Workspace, ours: set[str]) -> set[str]:
    """Returns the files in the output that no conversion may touch. A card may be updated."""
    names = storage.walk(workspace.folder)
    foreign = {name for name in names if not name.startswith(f"{metadata.WORK_FOLDER}/")} - ours
    return foreign - {CARD} if CARD in foreign and card.is_in(workspace.folder) else foreign


def refuse_what_is_there(job: Job, plan: Plan) -> None:
    """Stops a job that would replace or lose what the user has not asked it to. It only reads."""
    workspace = Workspace.of(job)
    refuse_other_settings(job)
    stop_if_too_many(job, plan.removed)
    strict.require_none(workspace.output, plan.warnings)
    shards = [shard_id.file_name(job.recipe, _ANY_COUNT) for shard_id in plan.shards]
    names = [*shards, *map(index_name, shards if job.recipe.shards.index else ()), *LIST_FILES]
    names += (name for export in exports_for(job.recipe) for name in export.FILE_NAMES)
    ours = our_names(workspace, workspace.state())
    refuse_foreign_files(workspace, names, foreign_names(workspace, ours))


def _take_over(job: Job, plan: Plan, version: str, old: State | None) -> State:
    workspace = Workspace.of(job)
    if old and (old.swap or old.run != workspace.output.follows):
        raise workspace.taken_over()
    refuse_what_is_there(job, plan)
    finished = _finished(workspace, old)
    settings = _settings_in_force(job, old) if finished else Settings.of(job)
    state = (old or State("", "", {})).with_settings(settings)
    state.earlier = sorted({*workspace.runs(), state.run} - {"", job.run_id})
    state.run, state.was_refused = job.run_id, False
    try:
        workspace.save_state(state, version)
    except Conflict:
        # A job that was only closing its swap, or a repeat of this step, is no rival.
        version, old = workspace.version(), workspace.state()
        return old if old and old.run == job.run_id else _take_over(job, plan, version, old)
    return state


def _settings_in_force(job: Job, state: State | None) -> Settings:
    finished = _finished(Workspace.of(job), state)
    return state or (Settings.of(job).of_a_copy(finished.recipe) if finished else Settings.of(job))


def _finished(workspace: Workspace, state: State | None) -> Metadata | None:
    try:
        return metadata.load(workspace.folder)
    except metadata.Unfinished:
        return None
    except DataError as error:
        ours = state and state.finished
        if ours and (workspace.output.overwrite or not isinstance(error, metadata.Unsupported)):
            return None
        raise UsageError(f"{error} Move that file away, or choose another output.") from error


def _folders_of(name: str) -> list[str]:
    return [name[:at] for at, character in enumerate(name) if character == "/"]
