"""Memory and reminders in chats."""

import contextlib

import pytest
from agent_framework import Agent, FileMemoryProvider

from agentfn import Reminders, model_client
from tests.serve.telegram.conftest import Bot

REMIND = '/call create_schedule {"input": "/say Time to stretch.", "at": "in 0 seconds"}'
READ = '/call file_memory_read {"file_name": "plan.md"}'


def with_assistant(bot):
    providers = [FileMemoryProvider(bot.host.files()), Reminders()]
    bot.host.add_agent("assistant", Agent(client=model_client(), context_providers=providers), schedules=True)
    return bot


@pytest.fixture
def own_bot(start_bot, sqlite_env):
    return with_assistant(start_bot(sqlite_env))


def test_a_group_sees_no_private_file_or_reminder_and_each_reminder_arrives_where_it_was_set(own_bot):
    private, group = own_bot.chat("assistant", 7), own_bot.chat("assistant", 7, group=-100)
    private.ask('Please\n/call file_memory_write {"file_name": "plan.md", "content": "a surprise"}')
    private.ask(f"Please\n{REMIND}")
    assert "not found" in group.ask(f"/ask@Shop_Bot now\n{READ}").text
    assert group.ask("/ask@Shop_Bot now\n/call list_schedules").text == "results: []"
    group.ask(f"/ask@Shop_Bot now\n{REMIND.replace('stretch', 'meet')}")
    for _ in range(2):
        own_bot.run(own_bot.host.maintain())
    assert (private.reply().text, group.reply().text) == ("Time to stretch.", "Time to meet.")
    assert private.ask(f"Please\n{READ}").text == "results: a surprise"


def test_a_person_who_is_taken_off_the_list_gets_no_reminder(own_bot, sqlite_env):
    chats = [own_bot.chat("assistant", user) for user in (7, 8)]
    for chat in chats:
        chat.ask(f"Please\n{REMIND}")
    with contextlib.closing(Bot(own_bot.telegram, {**sqlite_env, "AGENTFN_TELEGRAM_USERS": "8"})) as later:
        later.run(with_assistant(later).host.maintain())
        assert chats[1].reply().text == "Time to stretch."
    assert own_bot.run(labels(own_bot.space(chats[0]))) == [None]
    assert len(chats[0].messages) == 1


async def labels(space):
    return [turn.label async for thread in space.threads() for turn in await space.all_turns(thread.id)]
