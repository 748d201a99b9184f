import logging

import pytest

from tests.serve.telegram.app import Hesitant
from tests.support.model import UPSTREAM_SECRET
from tests.support.process import wait_until
from tests.support.telegram import BOT, TOKEN, Refusal


def test_a_private_chat_is_one_thread(bot):
    chat = bot.chat()
    assert chat.ask("one").text == "heard: one"
    assert chat.ask("two").text == "heard: one | two"
    assert bot.chat().ask("three").text == "heard: three"


def test_an_answers_sources_follow_it(bot):
    chat = bot.chat()
    chat.send("/say Six.\n/cite https://example.com/t Tides")
    assert [chat.reply().text, chat.reply().text] == ["Six.", "Sources:\nTides https://example.com/t"]


def test_a_chat_is_told_once_that_its_oldest_messages_are_left_out(bot, model):
    chat, long = bot.chat(), "word " * 400 + "\n/say "
    assert chat.ask(long + "one").text == "one"
    model.context = model.requests[-1].tokens + 100
    chat.send(long + "two")
    assert chat.reply().text == "two"
    assert "no longer see its oldest messages" in chat.reply().text
    assert [chat.ask(text).text for text in ("/say three", long + "four", "/say five")] == ["three", "four", "five"]


def test_an_update_delivered_again_during_a_slow_turn_gives_one_run_and_one_reply(bot, model):
    chat, gate = bot.chat(), model.gate("slow")
    update = chat.send("/gate slow\n/say done")
    gate.wait()
    chat.deliver(update)
    gate.release()
    assert chat.reply().text == "done"
    chat.deliver(update)
    assert chat.ask("/say next").text == "next"
    assert len(model.requests) == 2


def test_an_update_id_is_refused_for_another_message_until_a_week_has_passed(bot):
    chat = bot.chat()
    first = chat.send("one", date=1000)
    for text, date in (("other", 1001), ("two", 1000 + 7 * 24 * 3600)):
        chat.deliver(chat.update(text, date=date) | {"update_id": first["update_id"]})
    assert [chat.reply().text, chat.reply().text] == ["heard: one", "heard: one | two"]


def test_new_waits_its_turn_without_holding_the_webhook_and_only_starts_over_once(bot, model):
    chat, gate = bot.chat(), model.gate("slow")
    chat.send("/gate slow\n/say old")
    gate.wait()
    new = chat.send("/new")
    chat.send("one")
    gate.release()
    assert [chat.reply().text for _ in range(3)] == ["old", "Started a new conversation.", "heard: one"]
    chat.deliver(new)
    assert chat.ask("two").text == "heard: one | two"


def test_commands_work_before_any_turn_and_reach_no_model(bot, model):
    chat = bot.chat()
    assert chat.ask("/start ref123").text.startswith("Helps with orders.")
    assert chat.ask("/NEW@shop_bot").text == "Started a new conversation."
    assert "by itself" in chat.ask("/new and a question").text
    assert not model.requests


def test_a_forwarded_command_is_only_text(bot):
    assert bot.chat().ask("/new", forward_origin={"type": "hidden_user"}).text == "heard: /new"


def test_a_failing_turn_gives_one_clear_reply_and_leaves_the_thread_usable(bot):
    chat = bot.chat()
    failure = chat.ask("/fail 400").text
    assert failure.startswith("Sorry, that did not work.")
    assert UPSTREAM_SECRET not in failure
    assert "/new" in chat.ask("/fail context").text
    assert chat.ask("again").text == "heard: again"


def test_a_group_hears_nothing_of_a_private_chat_another_member_or_another_topic(bot):
    private = bot.chat()
    private.ask("my secret")
    for user, topic in [(private.user, None), (None, None), (private.user, 5), (private.user, 6)]:
        chat = bot.chat(user=user, group=-101, topic=topic)
        update = chat.send("@shop_bot, hello")
        reply = chat.reply()
        assert reply.text == "heard: hello"
        assert reply.parameters.get("message_thread_id") == topic
        assert reply.parameters["reply_parameters"]["message_id"] == update["message"]["message_id"]


def test_a_reply_to_the_bot_goes_on_with_the_thread_and_is_no_topic(bot):
    chat = bot.chat(group=-102)
    first = chat.ask("ask @Shop_Bot")
    second = chat.ask("more", reply_to_message=chat.as_message(first), message_thread_id=77)
    assert second.text == f"heard: ask @Shop_Bot | The next message is a reply to this one: {first.text} | more"
    assert "message_thread_id" not in second.parameters


def test_what_is_not_for_the_bot_in_a_group_is_neither_answered_nor_stored(bot):
    chat = bot.chat(group=-103, topic=9)
    own = {"message_id": 9, "chat": {"id": -103, "type": "supergroup"}, "from": BOT, "text": "earlier"}
    for text in ("hello all", "/new@other_bot", "@other_bot hi", "@shop_bot2 hi", "me@shop_bot.com", "/weather"):
        chat.send(text)
    chat.send("/new@other_bot", reply_to_message=own)
    chat.send("@other_bot is this right?", reply_to_message=own)
    chat.send("in a topic that the bot made", reply_to_message=own | {"forum_topic_created": {"name": "t"}})
    chat.send(sticker={"file_id": "s"})
    chat.send(new_chat_members=[BOT])
    assert (chat.messages, bot.stored(chat)) == ([], "[]")


def test_anonymous_admins_do_not_share_a_thread(bot, model):
    chat = bot.chat(group=-104)
    fake = {"from": {"id": 1087968824, "is_bot": True}, "sender_chat": {"id": -104, "type": "supergroup"}}
    assert "as yourself" in chat.ask("@shop_bot hi", **fake).text
    assert not model.requests


def test_a_webhook_that_was_registered_by_hand_asks_for_the_bots_name_once(bot, telegram):
    chat = telegram.chat(f"{bot.url}/telegram/support", group=-105)
    assert [chat.ask(f"/say@shop_bot {n}").text for n in "12"] == ["1", "2"]
    assert len(telegram.called("getMe")) == 1


def test_a_slow_turn_shows_a_draft_without_links_in_private_and_typing_in_a_group(bot, telegram):
    chat, group = bot.chat("hesitant"), bot.chat("hesitant", group=-106)
    for each in (chat, group):
        each.send("@shop_bot hi")
    wait_until(lambda: telegram.called("sendChatAction", group.id), "typing")
    draft = wait_until(lambda: telegram.called("sendMessageDraft", chat.id), "a draft")[0]
    Hesitant.go_on.set()
    assert draft["text"] == "See … and …"
    assert chat.reply().text == group.reply().text == "See https://example.com/?q=1 and x.example.org too."
    assert not telegram.called("sendMessageDraft", group.id)


def test_markup_in_an_answer_stays_text(bot):
    reply = bot.chat().ask("/say 😀 **yes** <b>_a* [x](https://example.com) `c`")
    assert reply.text == "😀 yes <b>_a* [x](https://example.com) c"
    assert reply.styled == [("bold", "yes"), ("code", "c")]


def test_an_answer_that_is_a_file_or_nothing_is_not_silence(bot):
    chat = bot.chat("painter")
    assert chat.ask("paint").parameters["document"] == ("file.png", b"a picture")
    assert chat.ask("rest").text == "Done, with nothing to say."


def test_two_photos_with_one_media_group_id_are_one_turn_with_both(bot, telegram, model):
    chat, gate = bot.chat(), model.gate("slow")
    chat.send("/gate slow")  # So that the album is whole before its turn starts, however slow this machine is.
    sizes = [[telegram.file(b"small", width=90), telegram.file(data, width=800)] for data in (b"one", b"two")]
    first = chat.send(photo=sizes[0], media_group_id="a", caption="compare")
    second = chat.send(photo=sizes[1], media_group_id="a")
    gate.release()
    chat.reply()
    assert chat.reply().text.endswith("compare | [image_url] | [image_url]")
    parts = model.requests[1].body["messages"]
    assert [data for data in ("b25l", "dHdv", "c21hbGw=") if f"data:image/jpeg;base64,{data}" in str(parts)] == [
        "b25l",
        "dHdv",
    ]
    chat.deliver(first), chat.deliver(second)
    assert chat.ask("/say next").text == "next"
    assert len(model.requests) == 3


def test_an_album_in_a_group_is_read_whole_only_if_a_caption_names_the_bot(bot, telegram, model):
    chat, gate = bot.chat(group=-107), model.gate("slow")
    chat.send("/gate@shop_bot slow")
    unseen = telegram.file(b"not for the bot")
    chat.send(photo=[unseen], media_group_id="a")
    chat.send(photo=[telegram.file(b"one")], media_group_id="b")
    chat.send(photo=[telegram.file(b"two")], media_group_id="b", caption="@shop_bot look")
    gate.release()
    chat.reply()
    assert chat.reply().text.count("[image_url]") == 2
    assert {"file_id": unseen["file_id"]} not in telegram.called("getFile")


def test_a_document_reaches_the_model_and_the_token_reaches_nothing(bot, telegram, model, caplog):
    caplog.set_level(logging.DEBUG)
    chat = bot.chat()
    assert "the notes" in chat.ask(document=telegram.file(b"the notes", file_name="notes.txt")).text

    def refuse_downloads(method, parameters):
        if method == "download":
            raise Refusal(502, "Bad Gateway")

    telegram.before = refuse_downloads
    failure = chat.ask(document=telegram.file(b"lost", file_name="lost.txt")).text
    assert "send it again" in failure
    assert "getFile" in caplog.text
    assert TOKEN.partition(":")[2] not in f"{caplog.text} {model.requests} {bot.stored(chat)} {failure}"


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"voice": {"file_id": "v"}}, "not this kind"),
        ({"location": {"latitude": 0, "longitude": 0}}, "not this kind"),
        ({"animation": {"file_id": "a"}, "document": {"file_id": "a"}, "caption": "look"}, "not this kind"),
        ({"document": {"file_id": "d", "file_size": 21 * 2**20}}, "20 MB"),
        ({"document": {"file_id": "gone"}}, "invalid file_id"),
    ],
)
def test_what_cannot_be_read_gets_a_reply(bot, model, fields, expected):
    assert expected in bot.chat().ask(**fields).text
    assert not model.requests


def test_a_document_that_the_model_cannot_take_gets_a_reply(bot, telegram):
    assert "cannot take `video/mp4`" in bot.chat().ask(document=telegram.file(b"film", mime_type="video/mp4")).text


@pytest.mark.parametrize("elsewhere", [False, True])
def test_a_reply_brings_its_photo_and_its_quote(bot, telegram, model, elsewhere):
    chat, photo = bot.chat(), [telegram.file(b"cat")]
    earlier = {"reply_to_message": chat.update(photo=photo, caption="my old cat")["message"]}
    if elsewhere:
        channel = {"id": -5, "type": "channel", "title": "Pets"}
        earlier = {"external_reply": {"origin": {"type": "channel", "chat": channel}, "photo": photo}}
    reply = chat.ask("what is in this picture?", quote={"text": "old cat", "position": 3}, **earlier).text
    assert ("from Pets" if elsewhere else "my old cat") in reply
    assert "quotes this part: old cat | what is in this picture?" in reply
    assert str(model.requests[-1].body).count("data:image/jpeg;base64,Y2F0") == 1


@pytest.mark.parametrize("field", ["text", "caption"])
def test_the_address_behind_a_link_reaches_the_model(bot, telegram, model, field):
    link = {"type": "text_link", "offset": 8, "length": 4, "url": "https://example.com/a"}
    entities = [{"type": "bold", "offset": 3, "length": 4}, link]
    more = {"entities": entities} if field == "text" else {"caption_entities": entities, "photo": [telegram.file(b"x")]}
    (chat := bot.chat()).send(**{field: "😀 read this now"}, **more)
    chat.reply()
    assert model.requests[-1].texts("user")[0] == "😀 read this (https://example.com/a) now"


@pytest.mark.parametrize(
    ("origin", "name"),
    [
        ({"type": "user", "sender_user": {"id": 9, "first_name": "Ada", "username": "ada"}}, "Ada (@ada)"),
        ({"type": "hidden_user", "sender_user_name": "Ada"}, "Ada"),
        ({"type": "chat", "sender_chat": {"id": -9, "type": "group", "title": "Club"}}, "Club"),
    ],
)
def test_a_forwarded_message_names_who_wrote_it(bot, model, origin, name):
    bot.chat().ask("pay me", forward_origin=origin)
    assert model.requests[-1].texts("user") == [f"Forwarded from {name}:\npay me"]
