"""Calls a user's function over pixels, and checks what it gives."""

import numpy as np
from PIL import Image

from shardwright.errors import DataError, Filtered, Skip, UsageError
from shardwright.features.base import LoadedRow
from shardwright.imaging import own_code
from shardwright.manifest.columns import column_name
from shardwright.runtime import memory
from shardwright.runtime.dtypes import Array

REASON = "transform"


class _Cells(dict[str, str]):
    """A column goes by any spelling that an option would take."""

    def __missing__(self, name: str) -> str:
        if column_name(name) not in self.keys():
            raise KeyError(name)
        return self[column_name(name)]

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and super().__contains__(column_name(name))

    def get(self, name: str, default: str | None = None) -> str | None:  # type: ignore[override]
        return super().get(column_name(name), default)


def applied(pixels: Array, loaded: LoadedRow) -> Array:
    """The function gets H x W x 3, or H x W for grey, which it may overwrite."""
    code, row = loaded.code, loaded.row
    assert code
    given = np.array(pixels[..., 0] if pixels.shape[2] == 1 else pixels[..., :3], order="C")
    cells = _Cells(
        {"id": row.private_id or row.id, "path": next(iter(loaded.paths), row.path)} | row.cells
    )
    subject = f"Row {row.place} ({row.id}): {code.name}"
    try:
        with memory.without_deadline():
            result = code(given, cells)
    except Skip as skip:
        raise Filtered(REASON, str(skip) or f"{code.name} left it out.") from None
    except (MemoryError, UsageError):
        raise
    except (Exception, SystemExit) as error:
        remedy = "Fix the function, or raise shardwright.Skip for such rows."
        raise DataError(f"{subject} raised {own_code.described(error)}. {remedy}") from error
    if isinstance(result, Image.Image) and result.mode in ("1", "P"):
        result = result.convert("RGB")
    values = np.atleast_3d(held) if (held := np.asarray(result)).ndim == 2 else held
    if not (values.dtype == np.uint8 and values.shape[2:] in ((1,), (3,)) and values.size):
        found = "None" if result is None else f"{held.dtype} of shape {list(held.shape)}"
        raise DataError(f"{subject} gave {found}. It must give uint8 of H x W x 3 or H x W.")
    if loaded.is_annotated and values.shape[:2] != given.shape[:2]:
        sizes = "from {}x{} to {}x{}".format(*given.shape[1::-1], *values.shape[1::-1])
        raise UsageError(
            f"{subject} changed the size {sizes}, so the boxes or masks would no longer fit. Use "
            "--crop, --tile or --resize instead, which transform the annotations with the image."
        )
    if loaded.steps is not None:
        loaded.steps.append((code.name, (values.shape[1], values.shape[0])))
    return np.array(values, order="C")  # The function may use its buffer again.
