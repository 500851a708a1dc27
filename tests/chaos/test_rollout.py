from tests.chaos.rollout import SHORT_PHASES, Rollout


async def test_a_deploy_and_a_rollback_lose_no_start_message_or_undo(tmp_path):
    report = await Rollout(tmp_path, phases=SHORT_PHASES).run(per_phase=6, patience=170)
    assert report.violations == []
    for kind in ("starts", "signals", "undos"):
        assert report.figures[f"{kind} that waited"] > 0, report
    assert report.figures["updates that were sent again"] > 0, report


async def test_the_audit_notices_workers_that_give_up_on_what_they_cannot_read(tmp_path):
    rollout = Rollout(tmp_path, phases=SHORT_PHASES[1:], broken=True)
    found = "\n".join((await rollout.run(per_phase=4, patience=170)).violations)
    assert "account 4 was sent ['open nzd'" in found
    assert "'second nzd', 'third eur'], and handled ['open eur', 'first eur', 'third eur']" in found
    assert "account 3 has ['open eur', 'tip eur'] standing" in found
