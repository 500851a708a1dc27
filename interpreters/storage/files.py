"""A folder or an fsspec URL as a store of whole files. Every method blocks."""

import contextlib
import functools
import os
import re
import time
import uuid
from collections.abc import Iterator
from typing import Any

lazy from fsspec.core import url_to_fs
lazy from fsspec.implementations.local import LocalFileSystem

from ...dsl import ServerUnavailable, UsageError
from ...dsl.options import require_count
from ..protocol.limits import STORED_FROM

#: Has a file for each namespace that uses the store, so a store without it is absent or new.
NAMESPACES = "namespaces"
#: Files that are being written.
PARTIAL = "partial"
_SECRETS = re.compile(r"(?<=://)[^/]*@|\?.*")


class Storage:
    """Where large values go: a folder, or an fsspec URL such as `s3://bucket/prefix`.

    Payloads of `threshold` bytes or more are stored there. Other keywords go to the fsspec file
    system, as `endpoint_url=` does to s3fs.
    """

    def __init__(
        self, location: str | os.PathLike[str], /, *, threshold: int = STORED_FROM, **options: Any
    ) -> None:
        if not isinstance(location, str | os.PathLike) or not os.fspath(location):
            raise UsageError(f"storage= takes a folder or an fsspec URL, not {location!r}")
        require_count(threshold, "Storage(threshold=)")
        self.threshold, self._options, self._url = threshold, options, os.fspath(location)
        if "://" in self._url:
            self._open()  # A URL that cannot work is refused now, and not at the first large value.
        else:
            self._url = os.path.abspath(os.path.expanduser(self._url))
            if os.path.isfile(self._url):
                raise UsageError(f"storage= takes a folder, but {self._url} is a file")

    def __str__(self) -> str:
        return _SECRETS.sub("", self._url)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_system"}

    def _open(self) -> tuple[Any, str]:

        if "://" not in self._url:  # fsspec would read `::` in a folder's name as a chain of URLs.
            return LocalFileSystem(), self._url
        try:
            system, root = url_to_fs(self._url, use_listings_cache=False, **self._options)
        except (ImportError, TypeError, ValueError) as error:
            raise UsageError(f"the storage {self} cannot be used: {error}") from None
        return system, root.rstrip("/")

    @functools.cached_property
    def _system(self) -> tuple[Any, str]:
        return self._open()

    @contextlib.contextmanager
    def _at(self, name: str) -> Iterator[tuple[Any, str]]:
        """The file system and a path in it. Whatever goes wrong there counts as an outage."""
        system, root = self._system
        try:
            yield system, f"{root}/{name}"
        except ServerUnavailable:
            raise
        except Exception as error:
            raise self.unavailable(f"{type(error).__name__}: {error}") from error

    def unavailable(self, problem: str) -> ServerUnavailable:
        """The error for an outage."""
        return ServerUnavailable(f"the storage {self} is unavailable: {problem}")

    def require_present(self) -> None:
        """Tell a store that is gone, as a folder that is not mounted is, from a missing file."""
        if not self.list(NAMESPACES):
            raise self.unavailable("it is empty or absent; is it mounted, and the right one?")

    def create(self) -> None:
        """Make the store's own folder. No other method does, so none writes to one that is gone."""
        with self._at("") as (system, path):
            if not _is_object_store(system):
                system.makedirs(path, exist_ok=True)

    def read(self, name: str) -> bytes | None:
        """A file's content, or `None` if it is not there."""
        with self._at(name) as (system, path), contextlib.suppress(FileNotFoundError):
            data: bytes = system.cat_file(path)
            return data
        return None

    def write(self, name: str, data: bytes) -> None:
        """Create or replace a file, durably. A reader sees all of it or none."""
        with self._at(name) as (system, path):
            if _is_object_store(system):
                system.pipe_file(path, data)
                return
        partial = unique_name(PARTIAL)
        with self._at(partial) as (system, path):
            self._make_folders(partial)
            with system.open(path, "wb") as file:
                file.write(data)
                if system.local_file:
                    file.flush()
                    os.fsync(file.fileno())
        if not self.move(partial, name):
            raise self.unavailable(f"{name} vanished while it was being written")

    def move(self, name: str, to: str) -> bool:
        """Rename a file, and say whether it was there."""
        with self._at(name) as (system, path), self._at(to) as (_, target):
            try:
                if _is_object_store(system):
                    system.cp_file(path, target)
                    system.rm_file(path)
                    return True
                self._make_folders(to)
                system.mv(path, target)
            except FileNotFoundError:
                return False
            if system.local_file:
                _sync_folder(os.path.dirname(target))
            return True

    def delete(self, name: str) -> None:
        """Delete a file, if it is there."""
        with self._at(name) as (system, path), contextlib.suppress(FileNotFoundError):
            system.rm_file(path)

    def list(self, folder: str) -> dict[str, int]:
        """The sizes of all files under a folder, by their names in the store."""
        with self._at(folder) as (system, path):
            found, sizes = [path], {}
            # `find` passes over a folder that it cannot read, which would make values look unused.
            while found:
                with contextlib.suppress(FileNotFoundError):
                    for each in _entries(system, found.pop()):
                        if each["type"] == "directory":
                            found.append(each["name"])
                        else:
                            sizes[folder + each["name"][len(path) :]] = each["size"]
            return sizes

    def _make_folders(self, name: str) -> None:
        system, path = self._system
        for folder in name.split("/")[:-1]:
            if not system.exists(path := f"{path}/{folder}"):
                with contextlib.suppress(FileExistsError):
                    system.mkdir(path, create_parents=False)


type StorageLike = str | os.PathLike[str] | Storage


def unique_name(folder: str) -> str:
    """A new name in a folder, which begins with the time."""
    return f"{folder}/{int(time.time()):010}-{uuid.uuid4().hex}"


def _is_object_store(system: Any) -> bool:
    """Those have no folders, and a single request writes a whole object or nothing."""
    return bool(system.async_impl)


def _entries(system: Any, path: str) -> Iterator[dict[str, Any]]:
    entries = system.ls(path, detail=True)
    return (each for each in entries if each["name"].rstrip("/") != path.rstrip("/"))


def _sync_folder(path: str) -> None:
    with contextlib.suppress(OSError):  # Windows and some network file systems cannot.
        folder = os.open(path, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)
