"""Label Studio's JSON: a list of tasks, each with the work of one or more annotators."""

import re
import shlex
from collections.abc import Iterator
from typing import Any

import msgspec

from shardwright.errors import Filtered, Reject, UsageError, choices, some
from shardwright.manifest.columns import column_name
from shardwright.manifest.rows import Annotation, Row
from shardwright.recipe.model import Recipe
from shardwright.sources.annotations import export, label_studio_results
from shardwright.sources.annotations.label_studio_images import TaskImages, names_image
from shardwright.sources.annotations.label_studio_results import SHAPES, Result, Work
from shardwright.sources.table import Layout, Reading, Source, Table, cell_text
from shardwright.sources.tables import typed_tables
from shardwright.storage.text import read_as_utf8

_DECIMALS = 2  # Annotators agree if their places do, to a hundredth of a percent.


class _Annotation(msgspec.Struct):
    result: list[Result] = []
    was_cancelled: bool = False
    completed_by: Any = None

    @property
    def annotators(self) -> list[str]:
        """The id and the email of whoever made it, as far as the export has them."""
        person = self.completed_by
        own = [person.get("email"), person.get("id")] if isinstance(person, dict) else [person]
        return [str(name) for name in own if name not in (None, "")] or ["unknown"]

    def content(self) -> list[bytes]:
        """Returns what was done, without the order and the ids that differ for equal work."""
        parts = ([one.type, one.from_name, _rounded(one.value)] for one in self.result)
        return sorted(msgspec.json.encode(part, order="sorted") for part in parts)


class _Task(msgspec.Struct):
    data: dict[str, Any]
    id: int | str = ""
    annotations: list[_Annotation] = []
    predictions: list[msgspec.Raw] = []

    @property
    def finished(self) -> list[_Annotation]:
        return [one for one in self.annotations if not one.was_cancelled]


def _claims(name: str, head: bytes) -> bool:
    has_work = b'"result"' in head and (b'"from_name"' in head or b'"was_cancelled"' in head)
    is_task = b'"annotations"' in head and (has_work or re.search(rb'"data"\s*:\s*\{', head))
    return name.lower().endswith(".json") and head.startswith(b"[") and bool(is_task)


def _explains(source: Source, _recipe: Recipe) -> Reading | None:
    if not (files := export.claimed_in(source, _claims)):
        return None
    tasks = (task for name in files for task in _tasks(source, name))
    kinds = {one.kind for task in tasks for work in task.finished for one in work.result}
    if "keypoint" in kinds or {"brush"} < kinds & {*SHAPES}:
        return Reading(files, "boxes", "instances")
    if kinds & {*SHAPES}:
        return Reading(files, "boxes", "segmentation" if "brush" in kinds else "detection")
    return Reading(files, "labels")


def _tasks(source: Source, name: str) -> list[_Task]:
    with typed_tables.reading(path := f"{source.folder}/{name}", "Label Studio's JSON"):
        data = read_as_utf8(path, source.text_encoding)
        return msgspec.json.decode(data, type=list[_Task], strict=False)


def _read(source: Source, recipe: Recipe, _scratch: str | None) -> Table:
    found = export.ExportFolder(source, recipe, "Label Studio", "label-studio")
    files = found.by_split(found.claimed(".json", _claims))
    tasks = [(name, task) for name in files for task in _tasks(source, name)]
    chosen = _chosen(found, tasks)
    results = [one for work in chosen if work for one in work.result]
    regions = {one.id for one in results if one.kind in SHAPES}
    questions = [
        *dict.fromkeys(
            column_name(one.from_name)
            for one in results
            if one.kind == "choices" and (one.id is None or one.id not in regions)
        )
    ]
    columns = {name: "label" if len(questions) == 1 else name for name in questions}
    keypoints = sorted({name for one in results if one.kind == "keypoint" for name in one.names})
    keypoints = keypoints or sorted(
        {n for work in chosen if work for n in label_studio_results.keypoint_names(work.result)}
    )
    images = TaskImages(found, [(file, task.data) for file, task in tasks])

    def rows() -> Iterator[Row]:
        for number, ((file, task), annotation) in enumerate(zip(tasks, chosen, strict=True), 1):
            found.use(file)
            cells = {column_name(key): cell_text(value) for key, value in task.data.items()}
            row = Row(f"{file}: task {task.id or number}", cells | {"image": ""})
            row.cells["split"] = cells.get("split") or files[file]
            row.cells.pop("id", None)
            try:
                row.cells["image"] = images.find(task.data, file)
                if task.predictions:
                    found.note(
                        "predictions_unused",
                        "task(s) have predictions, which are not used as labels",
                    )
                if not annotation:
                    raise Filtered("unannotated", "Nobody has finished this task.")
                _fill(found, row, label_studio_results.parse(annotation.result, keypoints), columns)
            except (KeyError, TypeError, ValueError, OverflowError) as error:
                row.problem = Reject("bad_annotation", f"A value is missing or wrong ({error}).")
            except Reject as reject:
                row.problem = reject
            yield row

    has_objects = any(one.kind in (*SHAPES, "keypoint") for one in results)
    has_outlines = any(one.kind in ("polygon", "ellipse", "brush") for one in results)
    has_splits = any(files.values()) or any("split" in task.data for _, task in tasks)
    table = found.table(
        rows(),
        "the tasks' data or their files' names" if has_splits else "",
        attributes=(["mask"] if has_outlines else []) if has_objects else None,
    )
    keys = (
        column_name(key)
        for _, task in tasks
        for key, cell in task.data.items()
        if not names_image(cell)
    )
    table.spare = [
        name for name in dict.fromkeys(keys) if name not in (*table.columns, "label", "labels")
    ]
    table.spare += columns.values()
    table.columns += [name for name in dict.fromkeys(table.spare) if name not in table.columns]
    table.label_columns, table.keypoints = [*columns.values()], keypoints
    return table


def _fill(found: export.ExportFolder, row: Row, work: Work, columns: dict[str, str]) -> None:
    for question, column in columns.items():
        names = work.choices.get(question, [])
        row.cells[column] = cell_text(names) if len(names) > 1 else "".join(names)
    for kind in work.unused:
        found.note("shapes_unused", f"result(s) of the kind {kind[:40]!a} were not used")
    if any(box.keypoints for box in work.boxes) and not found.keeps_shapes:
        found.note(
            "shapes_unused", f"image(s) have keypoints, which were not used. {export.KEEP_THEM}"
        )
    boxes = [found.shaped(box._replace(outlines=()), box.outlines) for box in work.boxes]
    row.annotation = Annotation(boxes, work.size)


def _chosen(found: export.ExportFolder, tasks: list[tuple[str, _Task]]) -> list[_Annotation | None]:
    """Returns the work that counts for each task. Stops where annotators disagree."""
    wanted = found.recipe.source.annotators or []
    everyone = [work for _, task in tasks for work in task.finished]
    known = {name for work in everyone for name in work.annotators}
    if absent := [name for name in wanted if name not in known]:
        raise UsageError(
            f"--annotator: {absent[0]} has annotated nothing. {choices(absent[0], sorted(known))}"
        )
    chosen, disputed = list[_Annotation | None](), list[_Task]()
    for _, task in tasks:
        # Of one person's annotations, the last counts.
        latest = list({work.annotators[0]: work for work in task.finished}.values())
        own = [work for name in wanted for work in latest if name in work.annotators][:1] or latest
        if any(work.content() != own[0].content() for work in own[1:]):
            disputed.append(task)
        chosen.append(own[0] if own else None)
    if disputed:
        people = dict.fromkeys(work.annotators[0] for task in disputed for work in task.finished)
        ahead = "".join(f"{name}," for name in wanted)
        options = some(f"--annotator {shlex.quote(ahead + name)}" for name in people)
        raise UsageError(
            f"Annotators disagree on {len(disputed):,} task(s) in {found.source.location}, such as "
            f"task {disputed[0].id}. Choose whose work counts: {options}"
        )
    return chosen


def _rounded(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _rounded(one) for key, one in value.items() if one != 0 or key != "rotation"}
    if isinstance(value, list):
        parts = list(map(_rounded, value))
        return sorted(parts) if all(isinstance(one, str) for one in parts) else parts
    return round(float(value), _DECIMALS) if isinstance(value, int | float) else value


LAYOUT = Layout(None, _read, explains=_explains, claims=_claims)
