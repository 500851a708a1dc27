from tests.corpus.case import case
from tests.corpus.steps import narrate, progress
from tests.streams.programs import values
from yieldwork.dsl import Activity, ContinueAsNew, Emit, HistoryFull, Program, Race, Sleep, workflow


async def read_progress(stage, run):
    told = ["begin 1", "far 1", "near 1", "begin 2", "far 2", "near 2"]
    assert await values(run, progress) == told


@case(1, outcome=1, script=read_progress)
@workflow
def streams_and_continues(turn: int) -> Program[int]:
    yield Emit(progress, f"begin {turn}")
    yield Activity(narrate, f"far {turn}")
    yield Activity(narrate, f"near {turn}", local=True)
    if turn == 1:
        yield ContinueAsNew(2)
    winner, _ = yield from Race(HistoryFull(), Sleep(0.01))
    return winner
