import pytest

from tests.faults.audit import Broken
from tests.faults.soak import Soak
from tests.faults.soak_check import Exchange, check


async def test_clients_see_the_promises_hold_while_servers_are_killed_and_frozen(store_env, tmp_path):
    counts = await Soak(store_env, tmp_path, rate=20).run(seconds=4)
    assert counts["completed"] > 2
    assert counts["kills"] >= 1
    assert counts["freezes"] >= 1


async def test_the_promises_hold_across_a_crash_of_the_database(postgres, tmp_path):
    counts = await Soak(postgres.store_env(), tmp_path, rate=20, database=postgres).run(seconds=6)
    assert counts["completed"] > 2
    assert counts["database restarts"] == 1


def said(number, saw, at=None):
    """Alice's message with this number, whose reply saw those."""
    tags, at = " ".join(each if isinstance(each, str) else f"alice-{each}" for each in saw), at or number
    texts = [f"saw[{tags}] kept[{tags}]"] if saw else []
    return Exchange("alice", "t", f"alice-{number}", at, ended=at + 0.5 if saw else None, texts=texts)


def answered(approve, text):
    return Exchange("alice", "", "alice-1", 0, approve, texts=[text])


@pytest.mark.parametrize(
    ("promise", "exchanges", "refunds"),
    [
        ("No lost turn", [said(1, [1]), said(2, [2])], []),
        ("No lost turn", [said(1, [1]), said(2, [2]), said(3, [1, 2, 3])], []),
        ("Safe retries", [said(1, [1]), said(2, [1, 1, 2])], []),
        ("Whole turns", [said(1, []), said(2, [1, 2])], []),
        ("Order", [said(1, [1], at=2), said(2, [1, 2], at=1), said(3, [1, 2, 3])], []),
        ("Isolation", [said(2, ["bob-1", 2])], []),
        ("No stuck thread", [said(1, [1]), said(2, [])], []),
        ("One effect", [answered(True, "refunded alice-1")], ["alice-1", "alice-1"]),
        ("One effect", [answered(False, "")], ["alice-1"]),
        ("One answer", [answered(True, "refunded alice-1"), answered(False, "")], ["alice-1"]),
    ],
)
def test_the_checker_names_the_promise_that_a_history_breaks(promise, exchanges, refunds):
    with pytest.raises(Broken, match=promise):
        check(exchanges, refunds)
