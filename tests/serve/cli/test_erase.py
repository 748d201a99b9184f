import asyncio
import io

import pytest

from agentfn import Caller, Host
from tests.support.commands import say
from tests.support.hosts import ALICE, BOB


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.fixture
def threads(agentfn):
    say((ALICE, "one"), (Caller("alice", "carol"), "two"), (BOB, "three"))
    return lambda owner: agentfn("export", owner).out.count('"type":"thread"')


def test_it_erases_one_user_or_the_whole_owner(agentfn, threads):
    assert agentfn("erase", "alice", "--user", "carol", "--yes").out == "Erased 1 threads of 'carol' of 'alice'.\n"
    assert threads("alice") == 1
    assert agentfn("erase", "alice", "--yes").code == 0
    assert (threads("alice"), threads("bob")) == (0, 1)


@pytest.mark.parametrize(
    ("stdin", "code", "left"),
    [(Terminal("Yes\r\n"), 0, 0), (Terminal("\n"), 1, 2), (Terminal(), 1, 2), (io.StringIO("yes\n"), 1, 2)],
    ids=["agreed", "declined", "closed", "no terminal"],
)
def test_it_names_the_store_and_asks_first(agentfn, threads, monkeypatch, stdin, code, left):
    monkeypatch.setattr("sys.stdin", stdin)
    result = agentfn("erase", "alice")
    assert "sqlite:.agentfn/state.db" in result.err
    assert (result.code, threads("alice")) == (code, left)


def test_an_empty_user_does_not_stand_for_everyone(agentfn, threads):
    assert agentfn("erase", "alice", "--user", "", "--yes").code == 2
    assert threads("alice") == 2


def test_a_mistyped_owner_does_not_pass_for_an_erase(agentfn, threads):
    result = agentfn("erase", "alcie", "--yes")
    assert (result.code, result.out) == (1, "")
    assert "There is no thread of 'alcie'" in result.err


def test_an_owner_who_has_records_and_no_thread_is_not_taken_for_a_mistyped_one(agentfn):
    async def remember():
        await (host := Host()).records(ALICE, "notes").write({"likes": "tea"})
        await host.close()

    asyncio.run(remember())
    assert agentfn("erase", "alice", "--yes").code == 0
    assert "tea" not in agentfn("export", "alice").out
