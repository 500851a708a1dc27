"""The `yieldwork` command as a real process, in a folder of its own."""

import asyncio
import contextlib
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from tests.drivers import eventually

PATIENCE = 120
ORDER = '{"id": "7", "amount": "12.50"}'


class Process:
    """A command, in its own process group as at a terminal."""

    def __init__(self, command, folder, environment, outputs, stdin):
        self._out, self._err = outputs.with_suffix(".out"), outputs.with_suffix(".err")
        with self._out.open("wb") as out, self._err.open("wb") as err:
            self.popen = subprocess.Popen(
                command,
                cwd=folder,
                env=environment,
                stdin=subprocess.PIPE,
                stdout=out,
                stderr=err,
                start_new_session=True,
            )
        if stdin is not None:  # Otherwise it stays open, as when nobody types.
            with contextlib.suppress(BrokenPipeError), self.popen.stdin:
                self.popen.stdin.write(stdin)

    out = property(lambda self: self._out.read_text())
    err = property(lambda self: self._err.read_text())
    status = property(lambda self: self.popen.poll())

    async def says(self, pattern, times=1):
        """Wait until standard error has matched so often, and give the last match."""

        def found():
            running = self.status is None
            matches = re.findall(pattern, self.err)
            assert running or len(matches) >= times, self.err
            return matches[times - 1 :]

        return (await eventually(found, PATIENCE))[-1]

    async def ended(self):
        await eventually(lambda: self.status is not None, PATIENCE)
        return self

    def ctrl_c(self):
        os.killpg(self.popen.pid, signal.SIGINT)

    def complaint(self, status):
        """The one line of a command that did nothing but end with this status."""
        assert (self.status, self.out, self.err.count("\n")) == (status, "", 1), self.err
        return self.err.strip()


class Console:
    """Starts commands beside a copy of `shop.py`. No setting of the machine's reaches them."""

    def __init__(self, root, address):
        self.folder, self._root, self._processes = root / "project", root, []
        self.folder.mkdir()
        shutil.copy(Path(__file__).with_name("shop.py"), self.folder)
        self.settings = root / "temporal.toml"
        self.settings.touch()
        foreign = ("TEMPORAL_", "YIELDWORK_", "FORCE_COLOR", "TTY_COMPATIBLE")
        self.environment = {k: v for k, v in os.environ.items() if not k.startswith(foreign)} | {
            "TEMPORAL_ADDRESS": address,
            "TEMPORAL_CONFIG_FILE": str(self.settings),
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            "PYTHONDONTWRITEBYTECODE": "1",
        }

    def spawn(self, *command, stdin=b"", **variables):
        """Start any program. A variable given as `None` is unset."""
        environment = {k: v for k, v in (self.environment | variables).items() if v is not None}
        outputs = self._root / str(len(self._processes))
        self._processes.append(Process(command, self.folder, environment, outputs, stdin))
        return self._processes[-1]

    def start(self, *arguments, **options):
        return self.spawn("yieldwork", *arguments, **options)

    async def __call__(self, *arguments, **options):
        return await self.start(*arguments, **options).ended()

    async def at_a_terminal(self, *arguments):
        """The exit status of a command that writes to a terminal, and all that it wrote there."""
        ours, theirs = os.openpty()
        environment = self.environment | {"TERM": "xterm", "PYTHONIOENCODING": "utf-8"}
        process = await asyncio.create_subprocess_exec(
            "yieldwork", *arguments, cwd=self.folder, env=environment, stdout=theirs, stderr=theirs
        )
        os.close(theirs)
        shown = b""
        try:
            with contextlib.suppress(OSError):  # This is how Linux reports the end.
                while data := await asyncio.to_thread(os.read, ours, 65_536):
                    shown += data
            return await process.wait(), shown.decode()
        finally:
            os.close(ours)
            with contextlib.suppress(ProcessLookupError):
                process.kill()

    async def worker(self, *arguments, **options):
        process = self.start("worker", *arguments, **options)
        await process.says("serving task queue")
        return process

    def write(self, name, text):
        (self.folder / name).parent.mkdir(exist_ok=True, parents=True)
        (self.folder / name).write_text(text)

    def edit(self, old, new):
        source = (self.folder / "shop.py").read_text()
        assert old in source
        self.write("shop.py", source.replace(old, new))

    def line_of(self, text):
        """`shop.py:N`, for the first line with this text."""
        before, found, _ = (self.folder / "shop.py").read_text().partition(text)
        assert found
        return f"shop.py:{len(before.split(chr(10)))}"

    @property
    def ledger(self):
        file = self.folder / "ledger"
        return file.read_text().splitlines() if file.exists() else []

    async def begun(self, name):
        """Wait for a gated activity to begin, and give the pid of its worker."""
        prefix = f"begun {name} "
        found = await eventually(lambda: [e for e in self.ledger if e.startswith(prefix)], PATIENCE)
        return int(found[0].removeprefix(prefix))

    def close(self):
        for process in self._processes:
            if process.status is None:
                os.killpg(process.popen.pid, signal.SIGKILL)
                process.popen.wait()
            process.popen.stdin.close()


@pytest.fixture
def cli(tmp_path, temporal_server):
    address = temporal_server.client.service_client.config.target_host
    with contextlib.closing(Console(tmp_path, address)) as console:
        yield console


@pytest.fixture
def dead_address():
    """A port that is ours, and on which nothing listens."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{held.getsockname()[1]}"


async def get(url):
    """The status and the body of an HTTP answer."""
    host, port, path = re.fullmatch(r"http://(.*):(\d+)(/.*)", url).groups()
    reader, writer = await asyncio.open_connection(host, port)
    with contextlib.closing(writer):
        writer.write(f"GET {path} HTTP/1.0\r\nHost: {host}\r\n\r\n".encode())
        head, _, body = (await reader.read()).decode().partition("\r\n\r\n")
    return int(head.split()[1]), body
