"""The folder `.yieldwork`, in which `worker --dev` and `run` keep runs and large values."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from .outcomes import Misuse

FOLDER = Path(".yieldwork")
DATABASE, STORAGE = FOLDER / "temporal.db", FOLDER / "storage"
#: While `worker --dev` runs here, it holds the port of that server.
_PORT = FOLDER / "port"


@contextlib.contextmanager
def serving_on(port: int) -> Iterator[None]:
    """Make the folder, and for the length of the block tell other commands of the server."""
    try:
        FOLDER.mkdir(exist_ok=True)
        hide_from_git()
        _PORT.write_text(str(port))
    except OSError as error:
        raise Misuse(f"--dev cannot keep its runs in {FOLDER}: {error.strerror}") from None
    try:
        yield
    finally:
        _PORT.unlink(missing_ok=True)


def hide_from_git() -> None:
    """Keep the folder, if there is one, out of commits: it holds runs' values."""
    with contextlib.suppress(OSError):
        (FOLDER / ".gitignore").write_text("*\n")


def is_dev_server(address: str) -> bool:
    """Whether an address is that of this folder's `worker --dev`, whose storage is also here."""
    host, _, port = address.rpartition(":")
    with contextlib.suppress(OSError):
        return host in ("localhost", "127.0.0.1") and _PORT.read_bytes() == port.encode()
    return False
