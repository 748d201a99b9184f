"""Photos and documents. The webhook stores their ids, and the worker swaps those for their bytes."""

from typing import TYPE_CHECKING

from agent_framework import Content, Message

from agentfn import Invalid, TooLarge, TurnFailed, Unavailable, limits
from agentfn_serve.telegram import updates
from agentfn_serve.web.attachments import attachment
from agentfn_serve.web.bodies import make_room_for_body

if TYPE_CHECKING:
    from agentfn_serve.telegram.api import BotApi

NOT_FOR_BOT = "not_for_bot"
_OVERHEARD = "overheard"


def references(message: updates.Message | updates.ExternalReply, *, overheard: bool) -> list[Content]:
    file = message.document or max(message.photo or (), key=lambda size: size.width or 0, default=None)
    if file is None:
        return []
    if (file.file_size or 0) > limits.REQUEST_BYTES:
        raise _too_large()
    media_type = file.mime_type if message.document else "image/jpeg"
    marks = {_OVERHEARD: True} if overheard else None
    return [
        Content.from_hosted_file(file.file_id, media_type=media_type, name=file.file_name, additional_properties=marks)
    ]


def replied_to(message: updates.Message, bot_id: str, *, overheard: bool) -> list[Content]:
    """The file of the message that this one replies to, unless that is an animation, or a document from the bot."""
    earlier = message.replies_to or message.external_reply
    own = message.replies_to and message.replies_to.sender and str(message.replies_to.sender.id) == bot_id
    if earlier is None or earlier.animation is not None or (own and earlier.document):
        return []
    return references(earlier, overheard=overheard)


def has_references(input: list[Message]) -> bool:
    return any(content.type == "hosted_file" for message in input for content in message.contents)


async def download(api: "BotApi", input: list[Message]) -> list[Message]:
    """One message with the text and the files of all these, which are the pieces of an album."""
    contents = [content for message in input for content in message.contents]
    if all(content.additional_properties.get(_OVERHEARD) for content in contents):
        raise Invalid("This album was not sent to the bot.", code=NOT_FOR_BOT)
    # Each piece of an album repeats what they all share: the file that they reply to, or who forwarded them.
    contents = list({content.file_id or content.text: content for content in contents}.values())
    room = limits.REQUEST_BYTES
    await make_room_for_body(room)
    for index, content in enumerate(contents):
        if content.type == "hosted_file":
            try:
                data = await api.download(content.file_id or "", room)
            except Unavailable as error:
                raise TurnFailed("Telegram did not hand over the file. Please send it again.") from error
            if data is None:
                raise _too_large()
            room -= len(data)
            contents[index] = attachment(data, param="file", media_type=content.media_type, name=content.name)
    await make_room_for_body(limits.REQUEST_BYTES - room)
    return [Message("user", contents)]


def _too_large() -> TooLarge:
    return TooLarge(f"A message's files are limited to {limits.REQUEST_BYTES // 2**20} MB in all.")
