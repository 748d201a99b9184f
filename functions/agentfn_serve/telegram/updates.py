"""The parts of Telegram's updates that agentfn reads."""

from msgspec import Struct, field

KINDS = ("message", "callback_query")
"""The updates that the webhook is registered for."""


class User(Struct, frozen=True):
    id: int
    is_bot: bool | None = None
    username: str | None = None
    first_name: str | None = None
    last_name: str | None = None


class Chat(Struct, frozen=True):
    id: int
    type: str
    title: str | None = None
    username: str | None = None


class File(Struct, frozen=True):
    """A document, or one size of a photo."""

    file_id: str
    file_size: int | None = None
    file_name: str | None = None
    mime_type: str | None = None
    width: int | None = None


class Entity(Struct, frozen=True):
    """A styled stretch of text, counted in UTF-16 units. Only a `text_link` has a `url`."""

    offset: int
    length: int
    url: str | None = None


class Origin(Struct, frozen=True):
    """Who wrote a message: a user, a user who hides their account, a group or a channel."""

    sender_user: User | None = None
    sender_user_name: str | None = None
    sender_chat: Chat | None = None
    chat: Chat | None = None


class Quote(Struct, frozen=True):
    text: str
    entities: list[Entity] | None = None

    @property
    def words(self) -> str:
        return _with_links(self.text, self.entities)


class ExternalReply(Struct, frozen=True):
    """A message in another chat, to which this one replies."""

    origin: Origin | None = None
    photo: list[File] | None = None
    document: File | None = None
    animation: object = None


def _with_links(text: str, entities: list[Entity] | None) -> str:
    """The text, with the address of each link after its words."""
    links = sorted((2 * (each.offset + each.length), each.url) for each in entities or () if each.url)
    if not links:
        return text
    units, pieces, start = text.encode("utf-16-le"), [], 0
    for end, url in links:
        pieces += [units[start:end], f" ({url})".encode("utf-16-le")]
        start = end
    return b"".join([*pieces, units[start:]]).decode("utf-16-le", "replace")


class Message(Struct, frozen=True):
    message_id: int
    chat: Chat
    date: int | None = None
    sender: User | None = field(default=None, name="from")
    sender_chat: object = None
    forward_origin: Origin | None = None
    message_thread_id: int | None = None
    is_topic_message: bool | None = None
    forum_topic_created: object = None
    reply_to_message: "Message | None" = None
    external_reply: ExternalReply | None = None
    quote: Quote | None = None
    media_group_id: str | None = None
    text: str | None = None
    entities: list[Entity] | None = None
    caption: str | None = None
    caption_entities: list[Entity] | None = None
    photo: list[File] | None = None
    document: File | None = None
    # What a person can send and the bot cannot read. A message with none of these is Telegram's own, such as a pin.
    animation: object = None
    audio: object = None
    checklist: object = None
    contact: object = None
    dice: object = None
    game: object = None
    location: object = None
    paid_media: object = None
    poll: object = None
    rich_message: object = None
    sticker: object = None
    story: object = None
    video: object = None
    video_note: object = None
    voice: object = None

    @property
    def words(self) -> str:
        return _with_links(self.text or self.caption or "", self.entities or self.caption_entities).strip()

    @property
    def private(self) -> bool:
        return self.chat.type == "private"

    @property
    def topic(self) -> int | None:
        """A chain of replies has a `message_thread_id` too, and is no topic."""
        return self.message_thread_id if self.is_topic_message else None

    @property
    def replies_to(self) -> "Message | None":
        """In a topic, Telegram shows a plain message as a reply to the topic's creation."""
        earlier = self.reply_to_message
        return earlier if earlier and earlier.forum_topic_created is None else None

    @property
    def unreadable(self) -> bool:
        fields = self.__struct_fields__
        return any(getattr(self, name) is not None for name in fields[fields.index("animation") :])


class Press(Struct, frozen=True):
    """A button was pressed. Its `data` is whatever the client chose to send."""

    id: str
    sender: User = field(name="from")
    message: Message | None = None
    data: str | None = None


class Update(Struct, frozen=True):
    update_id: int
    message: Message | None = None
    callback_query: Press | None = None
