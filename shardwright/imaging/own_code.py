"""A user's function over pixels: how it is found, compared between runs, and sent to workers."""

import ast
import contextlib
import functools
import hashlib
import importlib
import inspect
import itertools
import os
import pickle
import site
import sys
import sysconfig
import threading
import traceback
import types
import uuid
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from shardwright import storage
from shardwright.errors import UsageError, choices
from shardwright.runtime import temporary

Function = Callable[..., Any]

_USAGE = "--transform takes file.py:function or module:function."
_given: dict[str, Function] = {}
_folders: dict[str, str] = {}
_copies: list[temporary.Folder] = []
_per_thread = threading.local()
_loading = threading.RLock()
_one_call = threading.Lock()


@dataclass(frozen=True)
class Code:
    """A user's function with its files, so that workers need only the libraries that it imports."""

    name: str
    digest: str
    folder: str = ""
    files: dict[str, bytes] = field(default_factory=dict)
    """The function's own file first, and then the user's modules that it imports."""
    token: str = ""
    pickled: bytes = b""
    """The function that `token` stands for, if it was given in Python and can be pickled."""
    job: str = field(default_factory=lambda: uuid.uuid4().hex)
    """Each job runs the files anew, since they may read other data when they are imported."""

    @property
    def can_travel(self) -> bool:
        return bool(self.pickled or not self.token)

    @property
    def takes_cells(self) -> bool:
        return self._loaded()[1]

    def __call__(self, pixels: Any, cells: dict[str, str]) -> Any:
        function, takes_cells = self._loaded()
        # Objects such as OpenCV's CLAHE keep state. A file's are made anew for each thread, and
        # those of a function from Python cannot be.
        with _one_call if self.token else contextlib.nullcontext():
            return function(pixels, cells) if takes_cells else function(pixels)

    def _loaded(self) -> tuple[Function, bool]:
        if getattr(_per_thread, "code", None) != (key := self.job):
            with _loading:
                function = _with_row_in_place(self._load())
            _per_thread.code, _per_thread.loaded = (
                key,
                (function, _takes_cells(function, self.name)),
            )
        loaded: tuple[Function, bool] = _per_thread.loaded
        return loaded

    def _load(self) -> Function:
        if self.token:
            return _given.get(self.token) or _given.setdefault(
                self.token, pickle.loads(self.pickled)
            )
        place, _, name = self.name.rpartition(":")
        try:
            module = self._run_file() if self.files else importlib.import_module(place)
        except (Exception, SystemExit) as error:
            raise UsageError(
                f"--transform {self.name} cannot be imported: {described(error)}"
            ) from error
        try:
            function = functools.reduce(getattr, name.split("."), module)
        except AttributeError:
            names = (key for key, value in vars(module).items() if inspect.isfunction(value))
            raise UsageError(f"{place} has no function {name!r}. {choices(name, names)}") from None
        if not callable(function):
            raise UsageError(f"{self.name} is not a function. {_USAGE}")
        return function

    def _run_file(self) -> types.ModuleType:
        folder, (name, text) = _in_place(self), next(iter(self.files.items()))
        module = types.ModuleType(f"_shardwright_step_{threading.get_ident()}")
        module.__file__, module.__package__ = (
            f"{folder}/{name}",
            name.rpartition("/")[0].replace("/", "."),
        )
        sys.modules[module.__name__] = module  # Dataclasses look their module up.
        exec(compile(text, module.__file__, "exec"), vars(module))
        return module


def of(given: str | Function, folder: str) -> Code:
    """`folder` is where a relative file or a module of the user's own is sought."""
    if callable(given):
        return _of_callable(given)
    place, _, function = given.rpartition(":")
    if not (place and function.replace(".", "").isidentifier()):
        raise UsageError(f"{given!r} names no function. {_USAGE}")
    if place.endswith(".py"):
        folder, _, name = storage.join(folder, place).rpartition("/")
        place = name
        if not storage.exists(f"{folder}/{name}"):
            raise UsageError(f"--transform: there is no file {folder}/{name}.")
    else:
        roots = [folder, *(os.path.abspath(path) for path in sys.path if _is_own(path))]
        found = (
            (root, name)
            for root in roots
            for name in _files_of(place, root)[-1:]
            if _module_of(name) == place
        )
        folder, name = next(found, ("", ""))
    files = _with_imports(folder, name) if name else {}
    name = f"{place}:{function}"
    source = files or _installed_source(Code(name, "")._load(), place)
    return Code(name, _digest(repr([function, source]).encode()), folder, files)


def name_of(given: str | Function) -> str:
    """Returns the function's name as the recipe stores it, with no folder of this machine."""
    if isinstance(given, str):
        return given.replace("\\", "/").rpartition("/")[2]
    named: Any = getattr(given, "func", given)
    return f"python:{getattr(named, '__name__', type(named).__name__)}"


def described(error: BaseException) -> str:
    """Describes an error, with the last line of the user's own code that it passed."""
    frames = [f for f in traceback.extract_tb(error.__traceback__) if _is_own(f.filename)]
    where = (
        f" ({os.path.basename(frames[-1].filename)}, line {frames[-1].lineno})" if frames else ""
    )
    return f"{type(error).__name__}: {error}{where}"


def _of_callable(function: Function) -> Code:
    import cloudpickle

    own, registered = [], cloudpickle.list_registry_pickle_by_value()
    for name, module in sys.modules.copy().items():
        path = vars(module).get("__file__") or "" if type(module) is types.ModuleType else ""
        if path.endswith(".py") and _is_own(path) and name == module.__name__ not in registered:
            own.append(module)
    try:
        for module in own:  # Workers lack these, and a change in them must count.
            cloudpickle.register_pickle_by_value(module)
        pickled = cloudpickle.dumps(function)
    except Exception:  # It runs here all the same, and nothing of an earlier run is trusted.
        pickled = b""
    finally:
        for module in own:
            cloudpickle.unregister_pickle_by_value(module)
    _given[token := uuid.uuid4().hex] = function
    while len(_given) > 16:
        del _given[next(iter(_given))]
    return Code(
        name_of(function), _digest(pickled) if pickled else token, token=token, pickled=pickled
    )


def _with_row_in_place(function: Function) -> Function:
    """Adapts `def step(pixels, *, row)`, so that it takes the row as its second argument."""
    with contextlib.suppress(TypeError, ValueError):
        for name, parameter in inspect.signature(function).parameters.items():
            if parameter.kind == parameter.KEYWORD_ONLY and name in ("row", "cells"):
                return lambda pixels, row, name=name: function(pixels, **{name: row})
    return function


def _takes_cells(function: Function, name: str) -> bool:
    """A second parameter with a default is a setting, unless it is named for the row."""
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):  # OpenCV's functions state none.
        return False
    placed = [p for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    if sum(p.default is p.empty for p in placed) > 2:
        raise UsageError(
            f"{name} requires too many arguments. It must take the pixels, and may also take the "
            "row's cells."
        )
    return len(placed) > 1 and (
        placed[1].default is placed[1].empty or placed[1].name in ("row", "cells")
    )


@functools.cache
def _libraries() -> tuple[str, ...]:
    folders = [*site.getsitepackages(), site.getusersitepackages(), sysconfig.get_path("stdlib")]
    ours = str(Path(__file__).parents[1])
    return tuple(
        {f"{path}/" for folder in (*folders, ours) for path in (folder, os.path.realpath(folder))}
    )


def _is_own(path: str) -> bool:
    is_library = f"{os.path.abspath(path)}/".startswith(_libraries()) or "-packages/" in path
    return not (is_library or path.startswith("<frozen"))


def _files_of(module: str, folder: str) -> list[str]:
    """Returns the files below `folder` that importing the module runs."""
    stems = itertools.accumulate(module.split("."), "{}/{}".format)
    names = (name for stem in stems for name in (f"{stem}.py", f"{stem}/__init__.py"))
    return [name for name in names if storage.exists(f"{folder}/{name}")]


def _module_of(name: str) -> str:
    return name.removesuffix(".py").removesuffix("/__init__").replace("/", ".")


def _with_imports(folder: str, first: str) -> dict[str, bytes]:
    files, waiting = {}, [first, *_files_of(_module_of(first), folder)]
    for name in waiting:
        if name not in files:
            files[name] = storage.read(f"{folder}/{name}")
            modules = (
                m for m in _imported(name, files[name]) if m.partition(".")[0] != "shardwright"
            )
            waiting += (found for module in modules for found in _files_of(module, folder))
    return files


def _imported(name: str, text: bytes) -> Iterator[str]:
    with contextlib.suppress(SyntaxError, ValueError):  # Running it will say.
        for node in ast.walk(ast.parse(text)):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                parts = [*name.split("/")[: -node.level or 0], *filter(None, [node.module])]
                yield from (".".join([*parts, alias.name]) for alias in node.names)


def _installed_source(function: Function, module: str) -> list[str]:
    version = getattr(sys.modules[module.partition(".")[0]], "__version__", "")
    with contextlib.suppress(TypeError, OSError):
        return [module, str(version), inspect.getsource(inspect.getmodule(function) or function)]
    return [module, str(version)]


def _in_place(code: Code) -> str:
    """A folder on the import path that holds the code's files: their own, or a worker's copy."""
    if code.job not in _folders:
        folder, files = code.folder, code.files.items()
        if not all(
            Path(folder, n).is_file() and Path(folder, n).read_bytes() == text for n, text in files
        ):
            _copies.append(temporary.Folder())
            folder = _copies[-1].path
            for name, text in files:
                storage.write(f"{folder}/{name}", text)
        for name in list(code.files)[1:]:  # A notebook may hold an older version of a helper.
            sys.modules.pop(_module_of(name), None)
        if len(code.files) > 1:
            sys.path[:] = [folder, *(path for path in sys.path if path != folder)]
            importlib.invalidate_caches()
        _folders.clear()
        _folders[code.job] = folder
    return _folders[code.job]


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()
