"""`yieldwork worker --dev`: a server that keeps its runs, and a worker restarted on each change."""

import asyncio
import contextlib
import os
import sys
from collections.abc import AsyncIterator, Sequence

import watchfiles

from . import local_state, ports
from .embedded import embedded_server
from .outcomes import Status
from .stopping import stop_requests
from .terminal import relative, say

#: Set for the worker process, to the address of the server that its parent keeps.
SERVER = "YIELDWORK_DEV_SERVER"


async def develop(arguments: Sequence[str], port: int, ui_port: int) -> Status:
    """Keep the server, and run the command with these `arguments` again as its worker."""
    with ports.listen(str(port), "--port") as api, ports.listen(str(ui_port), "--ui-port") as ui:
        port, ui_port = api.getsockname()[1], ui.getsockname()[1]
    database = str(local_state.DATABASE)
    with local_state.serving_on(port), stop_requests("stopped without draining") as stop:
        async with embedded_server(
            port=port, ui=True, ui_port=ui_port, dev_server_database_filename=database
        ) as address:
            say(f"server at {address}, UI at http://127.0.0.1:{ui_port}, runs kept in {database}")
            changes = watchfiles.awatch(
                ".",
                watch_filter=watchfiles.PythonFilter(),
                stop_event=stop,
                ignore_permission_denied=True,
            )
            while not stop.is_set():
                async with _worker(arguments, address):
                    if changed := await anext(changes, None):
                        names = ", ".join(sorted({relative(path) for _, path in changed}))
                        say(f"{names} changed; reloading")
    return Status.OK


@contextlib.asynccontextmanager
async def _worker(arguments: Sequence[str], address: str) -> AsyncIterator[None]:
    # Cached bytecode is trusted by size and whole seconds, which a quick edit can leave unchanged.
    environment = {**os.environ, SERVER: address, "PYTHONDONTWRITEBYTECODE": "1"}
    process = await asyncio.create_subprocess_exec(
        sys.executable, "-P", "-m", __package__, *arguments, env=environment
    )

    async def report_exit() -> None:
        if await process.wait() not in (Status.OK, Status.INTERRUPTED):
            say("the worker has ended; waiting for a change")

    mourning = asyncio.create_task(report_exit())
    try:
        yield
    finally:
        mourning.cancel()
        with contextlib.suppress(ProcessLookupError):
            process.terminate()
        await process.wait()
