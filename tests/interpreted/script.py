"""A script that interprets runs: `python -m tests.interpreted.script ADDRESS STYLE RUNS [CUE]`."""

import asyncio
import json
import signal
import sys
import time

from tests.interpreted import programs
from yieldwork.dsl import Failure
from yieldwork.interpreters.client import BlockingClient, Client


def interpret(client, id, workflow, own=False, **options):
    activities = programs.ACTIVITIES if own else ()
    return client.interpret(
        getattr(programs, workflow), id, id=id, activities=activities, **options
    )


async def wait(address, runs):
    client = await Client.connect(address)

    async def one(id):
        run = await interpret(client, id, **runs[id])
        try:
            print(id, await run.result(), flush=True)
        except Failure as failure:
            print(id, type(failure).__name__, flush=True)

    await asyncio.gather(*map(one, runs))


async def leave(address, id, options, is_time):
    await interpret(await Client.connect(address), id, **options)
    while not is_time():
        await asyncio.sleep(0.02)


def main(address, style, runs, cue=None):
    runs = json.loads(runs)
    id = next(iter(runs))

    def is_time():
        return "leave" in programs.ledger(cue) if cue else "held" in programs.ledger(id)

    signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores it.
    if style == "handles":
        signal.signal(signal.SIGTERM, lambda *_: programs.release(id))
    if style == "blocking":
        print(id, interpret(BlockingClient(address), id, **runs[id]).result())
    elif style == "blocking-leaves":
        interpret(BlockingClient(address), id, **runs[id])
        while not is_time():
            time.sleep(0.02)
    elif style == "leaves":
        asyncio.run(leave(address, id, runs[id], is_time))
    else:
        asyncio.run(wait(address, runs))


if __name__ == "__main__":
    try:
        main(*sys.argv[1:])
    except KeyboardInterrupt:
        sys.exit(130)
