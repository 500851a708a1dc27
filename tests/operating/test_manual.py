"""The shell lines of the page on operating, run in order against the file that it gives."""

import functools
import json
import re
import shlex

from tests.conftest import ROOT
from tests.drivers import eventually

PAGE = (ROOT / "docs/operating.md").read_text()
COMPLETED = "WorkflowId = 'buy-tea' AND ExecutionStatus = 'Completed'"


def blocks(language):
    return "".join(re.findall(rf"^```{language}\n(.*?)^```$", PAGE, re.MULTILINE | re.DOTALL))


async def test_the_shell_examples_run(cli, temporal_client):
    cli.write("shop.py", blocks("python"))
    printed = []
    for line in blocks("sh").splitlines():
        line = re.sub(r"(--metrics|--ready) \d+", r"\1 0", line)
        command = shlex.split(line.replace("--dev", "--dev --port 0 --ui-port 0"), comments=True)
        if "--query" in command or "list" in command:
            query = command[command.index("--query") + 1] if "--query" in command else COMPLETED
            await eventually(functools.partial(temporal_client.count, query=query))
        process = cli.spawn(*command, stdin=b"y\n")
        if "worker" in command:
            await process.says("serving task queue")
        else:
            assert (await process.ended()).status == 0, process.err
            printed += process.out.splitlines()[-1:]
    replayed = ["1 run replayed"] * 2
    assert json.loads(printed.pop(6))["id"] == "buy-tea"
    acted = [
        "buy-jam",
        "no worker   nothing polls task queue nights",
        "done        buy-jam  cancel",
    ]
    assert printed == ['"paid 1250"', "buy-tea: completed", *replayed, *acted, "paid 1250"]
