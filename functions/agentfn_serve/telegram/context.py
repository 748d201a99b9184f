"""What a person sees around their message, in words for the model: where it came from, and what it replies to."""

from agentfn_serve.telegram.updates import Message, Origin


def with_origin(message: Message, text: str) -> str:
    """A forwarded message's text, with who wrote it."""
    name = _name(message.forward_origin)
    return f"Forwarded from {name}:\n{text}".strip() if name else text


def quotation(message: Message) -> str | None:
    earlier, lines = message.replies_to, []
    if earlier and earlier.words:
        lines.append(f"The next message is a reply to this one:\n{with_origin(earlier, earlier.words)}")
    if message.external_reply and (name := _name(message.external_reply.origin)):
        lines.append(f"The next message is a reply to one from {name}, in another chat.")
    if message.quote:
        lines.append(f"The reply quotes this part:\n{message.quote.words}")
    return "\n".join(lines) or None


def _name(origin: Origin | None) -> str | None:
    if origin is None:
        return None
    user, chat = origin.sender_user, origin.sender_chat or origin.chat
    if user:
        words, handle = [user.first_name, user.last_name], user.username
    else:
        words, handle = ([chat.title], chat.username) if chat else ([origin.sender_user_name], None)
    return " ".join(filter(None, [*words, handle and f"(@{handle})"])) or None
