from tests.limits.scaled import start_scaled_server
from tests.soak.hostile.cases import ENDINGS
from tests.soak.hostile.compare import compare


async def test_a_program_for_each_ending_does_the_same_on_a_server_and_in_the_simulation():
    async with await start_scaled_server() as server:
        played = [each async for each in compare(server.client, range(len(ENDINGS)))]
    assert {case.ending.how for case, _, _ in played} == set(ENDINGS)
    assert [(case, faults) for case, _, faults in played if faults] == []
