"""Runs an example's `main` against an embedded Temporal server."""

import asyncio
from collections.abc import Awaitable, Callable

from yieldwork.interpreters.client import Client
from yieldwork.testing import start_server


def launch(main: Callable[[Client], Awaitable[None]]) -> None:
    """With a server of your own, this is `await main(await Client.connect())`."""

    async def run() -> None:
        async with await start_server() as server:
            await main(Client(server.client, task_queue="examples"))

    asyncio.run(run())
