"""An answer gets through, once and in order, whatever happens to Telegram or to the worker."""

import asyncio
import itertools
import threading

import pytest

from agentfn import Settings, Unavailable
from agentfn_serve.telegram.api import BotApi
from agentfn_serve.telegram_settings import TelegramSettings
from tests.support.process import wait_until
from tests.support.telegram import BOT, TOKEN, Refusal, Telegram
from tests.support.web import WebServer

LONG = " ".join(["x" * 999] * 10)


def refuse(telegram, numbers, *refusal):
    """Refuse the `sendMessage` calls with these numbers, counted from 1."""
    count = itertools.count(1)

    def before(method, parameters):
        if method == "sendMessage" and next(count) in numbers:
            raise Refusal(*refusal)

    telegram.before = before


def hold(telegram, number):
    """Keep the `sendMessage` with this number waiting. Returns the events for its arrival and its release."""
    count, arrived, released = itertools.count(1), threading.Event(), threading.Event()

    def before(method, parameters):
        if method == "sendMessage" and next(count) == number:
            arrived.set()
            released.wait(60)

    telegram.before = before
    return arrived, released


def test_a_long_answer_is_split_on_every_store_and_goes_on_where_an_outage_stopped_it(start_bot, store_env):
    bot = start_bot(store_env)
    chat = bot.chat()
    refuse(bot.telegram, {2}, 502, "Bad Gateway")
    chat.send(f"/say {LONG}")
    chat.send("/say after")
    assert "".join(chat.reply().text for _ in range(3)) == LONG
    assert chat.reply().text == "after"


def test_a_429_is_waited_out_by_the_worker_and_then_by_the_queue(bot, telegram):
    chat = bot.chat()
    refuse(telegram, {1, 2, 3}, 429, "Too Many Requests: retry after 1", 1)
    assert chat.ask("/say once").text == "once"
    assert len(telegram.called("sendMessage", chat.id)) == 4


def test_a_chat_that_blocked_the_bot_is_not_tried_again(bot, telegram, caplog):
    chat = bot.chat()
    refuse(telegram, {1}, 403, "Forbidden: bot was blocked by the user")
    chat.send("one")
    assert chat.ask("two").text == "heard: one | two"
    assert len(telegram.called("sendMessage", chat.id)) == 2
    assert "blocked by the user" in caplog.text


def test_failing_typing_and_drafts_do_not_cost_the_answer(bot, telegram, model):
    def before(method, parameters):
        if method != "sendMessage":
            raise Refusal(400, "Bad Request: not available")

    chat, gate, telegram.before = bot.chat(), model.gate("slow"), before
    chat.send("/gate slow\n/say all of it")
    wait_until(lambda: telegram.called("sendChatAction", chat.id) or telegram.called("sendMessageDraft", chat.id))
    gate.release()
    assert chat.reply().text == "all of it"


def test_duplicate_queue_messages_give_one_reply(bot, telegram, model, monkeypatch):
    sent, send, chat = [], bot.host.queue.send, bot.chat()

    async def thrice(text, delay=0):
        for _ in range(1 if text in sent else 3):
            await send(text, delay)
        sent.append(text)

    monkeypatch.setattr(bot.host.queue, "send", thrice)
    arrived, released = hold(telegram, 1)
    chat.send("/say once")
    assert arrived.wait(60)
    bot.run(bot.host.work(sent[0]))
    released.set()
    assert chat.reply().text == "once"
    assert chat.ask("/say next").text == "next"
    bot.run(bot.host.work(sent[0]))
    assert (len(telegram.called("sendMessage", chat.id)), len(model.requests)) == (2, 2)


def test_an_erased_thread_sends_no_more_of_its_answer(bot, telegram, monkeypatch):
    async def erase():
        return [count async for count in bot.space(chat).erase()]

    async def acknowledged(delivery):
        await acknowledge(delivery)
        if delivery.text in sent:
            done.set()

    async def noted(text, delay=0):
        sent.append(text)
        await send(text, delay)

    queue, chat, done, sent = bot.host.queue, bot.chat(), threading.Event(), []
    acknowledge, send = queue.acknowledge, queue.send
    monkeypatch.setattr(queue, "acknowledge", acknowledged)
    monkeypatch.setattr(queue, "send", noted)
    arrived, released = hold(telegram, 1)
    chat.send(f"/say {LONG}")
    assert arrived.wait(60)
    bot.run(erase())
    released.set()
    assert done.wait(60)
    assert (len(chat.messages), bot.stored(chat)) == (1, "[]")


def test_a_deleted_turns_answer_is_dropped_and_keeps_no_other_waiting(bot, telegram):
    chat = bot.chat()
    refuse(telegram, {1}, 429, "Too Many Requests: retry after 600", 600)
    chat.send("one")
    wait_until(lambda: ("sendMessage", chat.id) in telegram.quiet_until)
    (turn,) = bot.run(bot.space(chat).history(f"telegram:{BOT['id']}:{chat.id}:0", "support"))
    bot.run(bot.space(chat).delete_turn(turn.id))
    telegram.quiet_until.clear()
    assert chat.ask("two").text == "heard: two"


def test_a_worker_killed_between_the_turns_end_and_its_delivery_loses_and_repeats_nothing(serve, model, sqlite_env):
    with Telegram() as telegram:
        env = {**telegram.env, **model.env, **sqlite_env, "AGENTFN_LEASE_SECONDS": "2"}
        first = serve(env=env)
        chat, count, killed = telegram.chat(f"{first.url}/telegram/support"), itertools.count(1), threading.Event()

        def kill(method, parameters):
            if method == "sendMessage" and next(count) == 2:
                first.kill()
                killed.set()
                raise Refusal(502, "Bad Gateway")

        telegram.before = kill
        chat.send(f"/say {LONG}")
        assert killed.wait(60)
        serve(env=env)
        assert "".join(chat.reply().text for _ in range(3)) == LONG
        assert len(model.requests) == 1


async def test_a_proxy_is_used_and_never_sees_the_token(monkeypatch):
    seen = []

    def refuse_tunnel(exchange):
        seen.append(f"{exchange.requestline} {exchange.headers}")
        exchange.reply(502)

    monkeypatch.setattr("tests.support.web.Exchange.do_CONNECT", refuse_tunnel, raising=False)
    with WebServer(refuse_tunnel) as proxy, Telegram() as telegram:
        monkeypatch.setenv("https_proxy", proxy.url)
        monkeypatch.setenv("no_proxy", "")
        env = telegram.env | {"AGENTFN_TELEGRAM_API": telegram.url.replace("http:", "https:")}
        async with BotApi(TelegramSettings.of(Settings.load(env))) as api:
            with pytest.raises(Unavailable) as raised:
                await asyncio.wait_for(api.username(), 60)
    assert seen[0].startswith(f"CONNECT 127.0.0.1:{telegram.port} ")
    assert TOKEN not in f"{seen} {raised.value}"
