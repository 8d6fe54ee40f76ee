"""Packs the running Shardwright as a wheel that pins this machine's Beam and codecs.

It is built from the imported files, so it works from a checkout and from any install.
Run as a module, it writes the wheel into the folder given, for the worker image.
"""

import base64
import contextlib
import hashlib
import importlib.metadata
import importlib.util
import os
import sys
import zipfile
from pathlib import Path

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

import shardwright
from shardwright.containers import CONTAINERS
from shardwright.workspace.settings import codec_versions

_WHEEL = "Wheel-Version: 1.0\nGenerator: shardwright\nRoot-Is-Purelib: true\nTag: py3-none-any\n"


def requirements() -> list[str]:
    """Returns the packages that a worker needs. Only those that decide the bytes are pinned.

    A worker's image then satisfies the rest, whatever else the launcher upgrades.
    """
    pinned = codec_versions() | {"apache-beam": importlib.metadata.version("apache-beam")}
    for container in CONTAINERS.values():
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            pinned |= {
                name: importlib.metadata.version(name) for name in filter(None, [container.library])
            }
    versions = {canonicalize_name(name): version for name, version in pinned.items()}
    declared = map(Requirement, importlib.metadata.requires("shardwright") or ())
    needed = [one for one in declared if "extra" not in str(one.marker or "")]
    needed += (
        Requirement(extra)
        for extra in ("pillow-heif", "pydicom", "array-record", "av")
        if extra in pinned
    )
    if importlib.util.find_spec("boto3"):
        needed.append(Requirement("boto3>=1.41"))
    for one in needed:
        if version := versions.get(canonicalize_name(one.name)):
            one.specifier = SpecifierSet(f"=={version}")
    return list(map(str, needed))


def build_command() -> str:
    """Dataflow's default workers are x86, whatever the machine that builds their image is."""
    python, beam = "{}.{}".format(*sys.version_info), importlib.metadata.version("apache-beam")
    return (
        f"docker build --platform linux/amd64 --build-arg PYTHON_VERSION={python} "
        f'--build-arg BEAM_VERSION={beam} --tag "$IMAGE" .'
    )


def build(folder: str, packages: tuple[str, ...] = ()) -> str:
    needed = [*requirements(), *packages]
    version = importlib.metadata.version("shardwright")
    info = f"shardwright-{version}.dist-info"
    heading = ["Metadata-Version: 2.1", "Name: shardwright", f"Version: {version}"]
    files = _sources()
    files[f"{info}/METADATA"] = "".join(
        f"{line}\n" for line in (*heading, *(f"Requires-Dist: {r}" for r in needed))
    ).encode()
    files[f"{info}/WHEEL"] = _WHEEL.encode()
    record = [f"{name},sha256={_digest(data)},{len(data)}" for name, data in files.items()]
    files[f"{info}/RECORD"] = "\n".join([*record, f"{info}/RECORD,,\n"]).encode()
    os.makedirs(folder, exist_ok=True)
    path = os.path.join(folder, f"shardwright-{version}-py3-none-any.whl")
    with zipfile.ZipFile(path, "w") as wheel:
        for name, data in files.items():
            wheel.writestr(zipfile.ZipInfo(name), data, zipfile.ZIP_DEFLATED)
    return path


def _sources() -> dict[str, bytes]:
    package = Path(shardwright.__file__).parent
    # In a checkout, pipeline/ and transforms/ are links.
    found = (Path(top, n) for top, _, names in os.walk(package, followlinks=True) for n in names)
    wanted = sorted(path for path in found if path.suffix in (".py", ".toml", ".html", ".typed"))
    return {path.relative_to(package.parent).as_posix(): path.read_bytes() for path in wanted}


def _digest(data: bytes) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=").decode()


if __name__ == "__main__":
    print(build(sys.argv[1]))
    print(f"With the wheel in build/worker, run: {build_command()}", file=sys.stderr)
