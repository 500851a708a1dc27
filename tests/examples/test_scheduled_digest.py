from examples.schedule import Digest, mail, outbox, send_digest
from tests.examples.outside import completes, endings
from yieldwork.testing import Simulation

DIGEST = Digest("sales", "ops")


def test_a_run_mails_one_edition(snapshot):
    run = Simulation(activities=[mail]).start(send_digest, DIGEST, id="digest-monday")
    assert (run.result(), outbox) == ("Sent sales to ops", {"digest-monday": DIGEST})
    assert run.transcript() == snapshot


def test_under_any_two_faults_each_edition_is_mailed_once_at_most():
    def scenario(faults):
        sim = Simulation(activities=[mail], faults=faults)
        days = ["monday", "tuesday"]
        sent = {day for day in days if completes(sim.start(send_digest, DIGEST, id=day))}
        assert sent <= outbox.keys() <= set(days)

    assert endings(scenario) >= {"completed", "ActivityFailed"}
