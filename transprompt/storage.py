"""Folders that hold a model, on disk or in an object store.

A model's files go into a subfolder with a new name, and the manifest that points to it is written last.
So a folder holds the old model or the new one, whenever the writer dies.
"""

import glob
import json
import os
import re
import secrets
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import fsspec
from fsspec.implementations.local import LocalFileSystem

from transprompt.errors import InputError, first_line

FORMAT_VERSION = 1
MANIFEST = "manifest.json"

_OURS = re.compile(r"files-[0-9a-f]{8}|manifest\.json.*|\..*")

Location = str | os.PathLike[str]


def absolute(location: Location) -> str:
    text = os.fspath(location)
    if "://" not in text:
        return str(Path(text).expanduser().absolute())
    if glob.has_magic(text):
        raise InputError(f"{text} holds *, ? or [, which an object store reads as a pattern. Choose another name.")
    return text.rstrip("/")


def write_whole(location: Location, data: bytes) -> None:
    """Readers see the old file or the new one, never a part."""
    files, path = fsspec.url_to_fs(absolute(location))
    partial = f"{path}.{secrets.token_hex(4)}.partial"
    try:
        files.makedirs(path.rpartition("/")[0] or "/", exist_ok=True)
        if files.isdir(path):
            raise IsADirectoryError("it is a folder")
        files.pipe_file(partial, data)
        files.mv(partial, path)
    except OSError as error:
        remove(files.unstrip_protocol(partial))
        raise InputError(f"Cannot write {location}: {first_line(error)}") from error


def read_whole(location: Location) -> bytes:
    files, path = fsspec.url_to_fs(absolute(location))
    return files.cat_file(path)


def write_json(location: Location, value: Any) -> None:
    write_whole(location, (json.dumps(value, indent=2, ensure_ascii=False) + "\n").encode())


def read_json(location: Location) -> Any:
    """None if there is no such file."""
    try:
        return json.loads(read_whole(location))
    except (FileNotFoundError, NotADirectoryError):
        return None
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot read {location}: {first_line(error)}") from error


def exists(location: str) -> bool:
    files, path = fsspec.url_to_fs(location)
    return files.exists(path)


def remove(location: str) -> None:
    files, path = fsspec.url_to_fs(location)
    with suppress(OSError):
        files.rm(path, recursive=True)


def children(folder: Location) -> list[str]:
    files, path = fsspec.url_to_fs(absolute(folder))
    return sorted(child.rpartition("/")[2] for child in files.ls(path, detail=False)) if files.isdir(path) else []


def read_manifest(folder: Location) -> dict[str, Any] | None:
    manifest = read_json(f"{absolute(folder)}/{MANIFEST}")
    if manifest is None:
        return None
    if not isinstance(manifest, dict) or not re.fullmatch(r"files-[0-9a-f]{8}", str(manifest.get("files"))):
        raise InputError(f"{folder} has a {MANIFEST} that is not a TransPrompt model's.")
    if manifest.get("format") != FORMAT_VERSION:
        raise InputError(
            f"{folder} has format {manifest.get('format')}; this release reads {FORMAT_VERSION}. Upgrade TransPrompt."
        )
    return manifest


def check_destination(folder: Location) -> dict[str, Any] | None:
    """Refuses a place that holds anything but a model. Returns the manifest of the model that is there."""
    files, path = fsspec.url_to_fs(absolute(folder))
    manifest = read_manifest(folder)
    if files.isfile(path) or (manifest is None and not all(map(_OURS.fullmatch, children(folder)))):
        raise InputError(f"{folder} exists and is not a TransPrompt model. Choose another place.")
    return manifest


@contextmanager
def writing(folder: Location, manifest: dict[str, Any]) -> Iterator[Path]:
    """Gives a local folder to fill. Its files become the model if the block ends well."""
    check_destination(folder)
    root, name = absolute(folder), f"files-{secrets.token_hex(4)}"
    files, path = fsspec.url_to_fs(f"{root}/{name}")
    try:
        if isinstance(files, LocalFileSystem):
            Path(path).mkdir(parents=True)
            yield Path(path)
        else:
            with tempfile.TemporaryDirectory() as local:
                yield Path(local)
                files.put(f"{local}/", path, recursive=True)
        sizes = _sizes(f"{root}/{name}")
    except BaseException:
        remove(f"{root}/{name}")
        raise
    _publish(root, {"format": FORMAT_VERSION, "files": name, "sizes": sizes} | manifest)


@contextmanager
def reading(folder: Location, manifest: dict[str, Any]) -> Iterator[Path]:
    location = f"{absolute(folder)}/{manifest['files']}"
    # transformers would put an empty tokeniser in place of a missing one.
    found = _sizes(location)
    if changed := [name for name, size in manifest["sizes"].items() if found.get(name) != size]:
        raise OSError(f"{changed[0]} is missing or has changed")
    files, path = fsspec.url_to_fs(location)
    if isinstance(files, LocalFileSystem):
        yield Path(path)
    else:
        with tempfile.TemporaryDirectory() as local:
            files.get(f"{path}/", local, recursive=True)
            yield Path(local)


def move(source: str, folder: str) -> None:
    """Puts the model of `source` in place of any in `folder`, which is in the same store."""
    manifest = read_manifest(source)
    assert manifest
    files, path = fsspec.url_to_fs(folder)
    files.makedirs(path, exist_ok=True)
    files.mv(f"{source}/{manifest['files']}", f"{path}/{manifest['files']}", recursive=True)
    _publish(folder, manifest)


def _sizes(location: str) -> dict[str, int]:
    files, path = fsspec.url_to_fs(location)
    return {name: files.size(f"{path}/{name}") for name in children(location)}


def _publish(root: str, manifest: dict[str, Any]) -> None:
    write_json(f"{root}/{MANIFEST}", manifest)
    for name in children(root):
        if re.fullmatch(r"files-[0-9a-f]{8}", name) and name != manifest["files"]:
            remove(f"{root}/{name}")
