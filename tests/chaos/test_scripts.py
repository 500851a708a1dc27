from tests.chaos.scripts import ScriptChaos


async def test_every_interpreted_saga_ends_whole_though_its_script_is_killed(tmp_path):
    report = await ScriptChaos(tmp_path).run(sagas=12, faults=["deploy"], patience=170)
    assert report.violations == []
    assert report.figures["done"] > 0
    assert report.figures["undone after RunCancelled"] > 0
    assert report.figures["steps in flight that ran again"] > 0
