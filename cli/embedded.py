"""The embedded server, run by a helper process in a session of its own.

A terminal sends Ctrl-C to its whole process group. A server in ours would stop just when the undos
need it. The keeper ends when its standard input closes, so it cannot outlive this process.
"""

import asyncio
import contextlib
import json
import subprocess
import sys
from collections.abc import AsyncIterator
from typing import Any

from ..dsl import ServerUnavailable
lazy from ..interpreters.sdk.dev_server import start_server

_ANSWER = "yieldwork: "


@contextlib.asynccontextmanager
async def embedded_server(**options: Any) -> AsyncIterator[str]:
    """Run `start_server(**options)`, and give its address."""
    keeper = await asyncio.create_subprocess_exec(
        *(sys.executable, "-P", "-m", __name__, json.dumps(options)),
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
        creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
    )
    assert keeper.stdin and keeper.stdout
    try:
        answer = {"error": "its process ended"}
        async for line in keeper.stdout:  # The server's banner comes this way too.
            _, found, rest = line.decode(errors="replace").partition(_ANSWER)
            if found:
                answer = json.loads(rest)
                break
        if "error" in answer:
            raise ServerUnavailable(
                f"cannot start the embedded server: {answer['error']}; put the `temporal` CLI on "
                "PATH, or set TEMPORAL_ADDRESS"
            )
        yield answer["address"]
    finally:
        keeper.stdin.close()
        await keeper.communicate()


async def _serve(options: dict[str, Any]) -> None:
    try:
        server = await start_server(**options)
    except RuntimeError as error:
        print(_ANSWER + json.dumps({"error": str(error).partition("\n")[0]}), flush=True)
        return
    async with server:
        address = server.client.service_client.config.target_host
        print(_ANSWER + json.dumps({"address": address}), flush=True)
        await asyncio.to_thread(sys.stdin.read)


if __name__ == "__main__":
    asyncio.run(_serve(json.loads(sys.argv[1])))
