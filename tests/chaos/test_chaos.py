from tests.chaos.runner import ChaosRunner


async def test_every_saga_ends_whole_though_workers_and_the_server_are_killed(tmp_path):
    report = await ChaosRunner(tmp_path).run(sagas=24, kills=3, patience=170)
    assert report.violations == []
    assert report.figures["done"] > 0
    assert report.figures["undone after Refused"] > 0
    assert report.figures["undone after RunTerminated"] > 0
    assert report.figures["runs mended by undo"] > 0
    assert report.figures["runs mended by retry"] > 0
    assert (report.figures["workers killed"], report.figures["server restarts"]) == (3, 1)


async def test_the_audit_notices_a_kernel_that_lets_losers_keep_their_work(tmp_path):
    report = await ChaosRunner(tmp_path, broken=True).run(sagas=12, kills=1, patience=170)
    assert any("'rail', 'reserve', 'road'" in violation for violation in report.violations), report
