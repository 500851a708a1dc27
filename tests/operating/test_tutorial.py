"""The tutorial's shell lines, typed in order, give the output that it shows."""

import doctest
import re
import shlex

from tests.cli.console import PATIENCE
from tests.conftest import ROOT
from tests.drivers import eventually

STEPS = re.findall(
    r"^```sh\n(.*?)^```\n(?:```text\n(.*?)^```$)?",
    (ROOT / "docs/tutorial.md").read_text(),
    re.MULTILINE | re.DOTALL,
)
#: A reader is slower than the worker, so a test repeats these until it has caught up.
LOOKING = {"read", "list", "status", "trace"}


def shows(expected, printed):
    expected = re.sub(r"2030-\S+ \S+", "...", expected)
    return doctest.OutputChecker().check_output(expected, printed, doctest.ELLIPSIS)


async def type_in(cli, line, expected):
    words = shlex.split(line)
    if words[0] == "cd":
        cli.folder /= words[1]
    elif "--dev" in words:
        worker = await cli.worker(*words[2:], "--port", "0", "--ui-port", "0")
        cli.environment["TEMPORAL_ADDRESS"] = await worker.says(r"server at (\S+),")
    else:

        async def as_shown():
            done = await cli.spawn(*words, stdin=b"y\n").ended()
            good = done.status == 0 and (not expected or shows(expected, done.out))
            print(line, done.out, done.err, sep="\n")
            assert good or LOOKING & set(words)
            return good

        await eventually(as_shown, PATIENCE)


async def test_the_tutorial_works_as_written(cli):
    assert sum(bool(output) for _, output in STEPS) == 5
    for commands, output in STEPS:
        *first, last = commands.splitlines()
        for line in first:
            await type_in(cli, line, "")
        await type_in(cli, last, output)
