import pytest

from agentfn.tables import Put
from agentfn.threads import ledger, thread
from agentfn.threads.ending import Lost
from agentfn.threads.lease import Lease
from tests.faults.audit import Broken
from tests.faults.simulation import simulate


def run(seeds):
    for seed in seeds:
        try:
            simulate(seed)
        except Exception as error:
            error.add_note(f"To repeat it: scripts/simulate --first {seed} --seeds 1")
            raise


@pytest.mark.parametrize("first", range(0, 400, 100))
def test_the_promises_hold_under_random_faults(first):
    run(range(first, first + 100))


def test_a_seed_always_gives_the_same_history():
    def history(seed):
        done = simulate(seed)
        heard = [(sent.began, sent.ended, sent.turn and (sent.turn.id, sent.turn.text)) for sent in done.clients.sent]
        return heard, done.world.calls, done.world.faults, done.world.steps

    histories = [history(seed) for seed in range(24)]
    assert [history(seed) for seed in range(24)] == histories
    assert histories[1] != histories[2]


def finds_a_broken_promise(match):
    """Without a safeguard some seeds end in other errors, which do not count."""
    for seed in range(2000):
        try:
            simulate(seed)
        except Exception as error:
            if isinstance(error, Broken) and str(error).startswith(match):
                print(f"Seed {seed}: {error}")
                return True
    return False


def test_it_finds_a_lost_turn_if_the_head_is_written_with_no_condition(monkeypatch):
    monkeypatch.setattr(thread, "Replace", lambda key, value, version: Put(key, value))
    assert finds_a_broken_promise("No lost turn")


def test_it_finds_a_second_effect_if_the_ledger_takes_every_write(monkeypatch):
    monkeypatch.setattr(ledger, "Insert", Put)
    assert finds_a_broken_promise("One effect")


def test_it_finds_a_mixed_stream_if_any_holder_may_write(monkeypatch):
    def check(seat, head):
        if head is None or head.generation != seat.generation or head.entry(seat.entry.position) is None:
            raise Lost
        return head

    monkeypatch.setattr(Lease, "check", check)
    assert finds_a_broken_promise("Re-stream")
