"""The runbook's shell lines, in order, mend a server on which every symptom has been staged."""

import re
import shlex
from decimal import Decimal
from pathlib import Path

from tests.cli import desk
from tests.cli.operating import until
from tests.conftest import ROOT
from yieldwork.dsl import Channel

PAGE = (ROOT / "docs/runbook.md").read_text()
LINES = "".join(re.findall(r"^```sh\n(.*?)^```$", PAGE, re.MULTILINE | re.DOTALL)).splitlines()


async def stage(op):
    op.prefix = "order-"
    await op.parked("1", "4", "5")
    await op.unrefunded("2", "8")
    await op.terminated("3")
    op.prefix = "account-"
    (account,) = await op.start(desk.account, "7")
    stuck = await op.client.start(desk.parses, "0", id="import-6")
    await account.send(Channel("deposit", str), "twelve")
    for run in (stuck, account):
        await until(run, lambda status: status.error)
    return account


async def test_the_runbook_mends_each_symptom(alone, cli, monkeypatch):
    op = alone
    monkeypatch.chdir(cli.folder)
    cli.write("desk.py", Path(desk.__file__).read_text())
    account = await stage(op)
    listed = (await op("list", "--attention")).out
    for heading in re.findall(r"^## .*", PAGE, re.MULTILINE):
        if symptom := re.search('"(.*?)"', heading):
            assert re.search(symptom[1].replace("…", ".*"), listed), (heading, listed)

    desk.broken.intersection_update({"refund 2", "ship 4"})
    for line in LINES:
        words = shlex.split(line, comments=True)[1:]
        if words[0] == "trace":
            address = op.client.sdk.service_client.config.target_host
            traced = await cli(*words, TEMPORAL_ADDRESS=address)
            assert traced.status == 4 and "ZeroDivisionError" in traced.out
            continue
        if words[0] == "cancel":
            assert await account.read(desk.balance) == Decimal("12.50")
        if "failed" in words and words[0] == "list":
            await op.indexed(1, state="failed")
        done = await op(*words, stdin=b"y\n")
        assert done.status == 0 and done.out, (line, done)

    for number in "145":
        await op.client.handle(desk.checkout, f"order-{number}").result()
    for id in ("order-2", "order-8", "account-7"):
        await until(op.client.handle(desk.checkout, id), lambda it: it.state == "cancelled")
    assert sorted(each for each in desk.done if "charge" not in each) == [
        *("freeze 7", "refund 3", "refund 5", "refund 8", "ship 1", "ship 5")
    ]
    left = (await op("list", "--attention", "--json")).records
    assert [each["id"] for each in left] == ["import-6"]  # It waits for a deploy.
