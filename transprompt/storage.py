"""Folders that hold a model, on disk or in an object store.

A model's files go into a subfolder with a new name, and the manifest that points to it is written last.
So a folder holds the old model or the new one, whenever the writer dies.
"""

import glob
import hashlib
import json
import os
import re
import secrets
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any

import fsspec
import xxhash
from fsspec.implementations.local import LocalFileSystem
from safetensors import SafetensorError

from transprompt.config import S3_ENDPOINT_VARIABLE
from transprompt.errors import InputError, first_line

FORMAT_VERSION = 1
MANIFEST = "manifest.json"

_OURS = re.compile(r"files-[0-9a-f]{8}|manifest\.json.*|\..*")

Location = str | os.PathLike[str]
Guard = Callable[[], None] | None
"""Called just before a manifest is written. It raises to prevent that."""


def locate(location: str) -> tuple[Any, str]:
    """The file system that holds `location`, and the path within it."""
    if not location.startswith("s3://"):
        return fsspec.url_to_fs(location)
    _refuse_credentials(location)
    from transprompt.s3 import PatientS3

    return PatientS3(endpoint_url=os.environ.get(S3_ENDPOINT_VARIABLE)), location.removeprefix("s3://").rstrip("/")


def _refuse_credentials(location: str) -> None:
    if re.match(r"s3://[^/]*[:@]", location):
        raise InputError("An s3:// address cannot hold credentials. Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY.")


def absolute(location: Location) -> str:
    text = os.fspath(location)
    _refuse_credentials(text)
    if "://" not in text:
        return str(Path(text).expanduser().absolute())
    if glob.has_magic(text):
        raise InputError(f"{text} holds *, ? or [, which an object store reads as a pattern. Choose another name.")
    return text.rstrip("/")


@contextmanager
def whole_file(location: Location) -> Iterator[Path]:
    """Gives a local file to write. Readers of `location` see the old file or the new one, never a part."""
    files, path = locate(absolute(location))
    try:
        if isinstance(files, LocalFileSystem):
            target = Path(path)
            target.parent.mkdir(parents=True, exist_ok=True)
            if target.is_dir():
                raise IsADirectoryError("it is a folder")
            partial = target.with_name(f"{target.name}.{secrets.token_hex(4)}.partial")
            try:
                yield partial
                partial.replace(target)
            finally:
                partial.unlink(missing_ok=True)
        else:
            with tempfile.TemporaryDirectory() as folder:
                yield Path(folder, "whole")
                files.put_file(f"{folder}/whole", path)
    except OSError as error:
        raise InputError(f"Cannot write {location}: {first_line(error)}") from error


def write_whole(location: Location, data: bytes) -> None:
    with whole_file(location) as file:
        file.write_bytes(data)


def read_whole(location: Location) -> bytes:
    files, path = locate(absolute(location))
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
    files, path = locate(location)
    return files.exists(path)


def remove(location: str) -> None:
    files, path = locate(location)
    with suppress(OSError):
        files.rm(path, recursive=True)


def remove_manifests_first(folder: str) -> None:
    """Whenever this is killed, no manifest is left that names missing files. Results go before the models they name."""
    for location in sorted(_manifest_files(folder), reverse=True):
        remove(location)
    remove(folder)


def manifests_under(folder: str) -> list[dict[str, Any]]:
    return list(filter(None, map(read_json, _manifest_files(folder))))


def _manifest_files(folder: str) -> list[str]:
    files, path = locate(folder)
    return [folder + file.removeprefix(path) for file in files.find(path) if file.endswith(f"/{MANIFEST}")]


def children(folder: Location) -> list[str]:
    files, path = locate(absolute(folder))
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
    files, path = locate(absolute(folder))
    manifest = read_manifest(folder)
    if files.isfile(path) or (manifest is None and not all(map(_OURS.fullmatch, children(folder)))):
        raise InputError(f"{folder} exists and is not a TransPrompt model. Choose another place.")
    return manifest


@contextmanager
def writing(folder: Location, manifest: dict[str, Any], guard: Guard = None) -> Iterator[Path]:
    """Gives a local folder to fill. Its files become the model if the block ends well."""
    root, name = absolute(folder), f"files-{secrets.token_hex(4)}"
    files, path = locate(f"{root}/{name}")
    is_local = isinstance(files, LocalFileSystem)
    try:
        check_destination(folder)
        with nullcontext(path) if is_local else tempfile.TemporaryDirectory() as local:
            Path(local).mkdir(parents=True, exist_ok=True)
            yield Path(local)
            digests = {file.name: _digest(file) for file in Path(local).iterdir()}
            for file in () if is_local else digests:
                files.put_file(f"{local}/{file}", f"{path}/{file}")
        if guard:
            guard()
    except BaseException as error:
        remove(f"{root}/{name}")
        if isinstance(error, OSError | SafetensorError):
            raise InputError(f"Cannot write {folder}: {first_line(error)}") from error
        raise
    _publish(root, {"format": FORMAT_VERSION, "files": name, "digests": digests} | manifest)


@contextmanager
def reading(folder: Location, manifest: dict[str, Any]) -> Iterator[Path]:
    files, path = locate(f"{absolute(folder)}/{manifest['files']}")
    is_local = isinstance(files, LocalFileSystem)
    with nullcontext(path) if is_local else tempfile.TemporaryDirectory() as local:
        for name, digest in manifest["digests"].items():
            file = Path(local, Path(name).name)
            with suppress(FileNotFoundError):
                if not is_local:
                    files.get_file(f"{path}/{file.name}", str(file))
            # Damaged weights would load and mislead, and transformers replaces a missing tokeniser by an empty one.
            if not file.is_file() or _digest(file) != digest:
                raise OSError(f"{name} is missing or has changed")
        yield Path(local)


def move(source: str, folder: str, guard: Guard = None, **entries: Any) -> None:
    """Puts the model of `source` in place of any in `folder`, in the same store. If killed, it can be run again."""
    manifest = read_manifest(source)
    assert manifest
    files, origin = locate(f"{source}/{manifest['files']}")
    _, target = locate(f"{folder}/{manifest['files']}")
    if not isinstance(files, LocalFileSystem):
        for name in manifest["digests"]:
            files.cp_file(f"{origin}/{name}", f"{target}/{name}")
    elif not Path(target).exists():
        Path(target).parent.mkdir(parents=True, exist_ok=True)
        Path(origin).rename(target)
    if guard:
        guard()
    _publish(folder, manifest | entries)


def _digest(file: Path) -> str:
    with file.open("rb") as opened:
        return hashlib.file_digest(opened, xxhash.xxh3_64).hexdigest()


def _publish(root: str, manifest: dict[str, Any]) -> None:
    write_json(f"{root}/{MANIFEST}", manifest)
    for name in children(root):
        if re.fullmatch(r"files-[0-9a-f]{8}|manifest\.json\..*", name) and name != manifest["files"]:
            remove(f"{root}/{name}")
