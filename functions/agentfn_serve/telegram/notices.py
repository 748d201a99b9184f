"""What the bot says for itself."""

from agentfn import AgentfnError, TargetInfo

STARTED_OVER = "Started a new conversation."
UNREADABLE = "I can read text, photos and documents, but not this kind of message."
ANONYMOUS = "I cannot tell who sent that. Please write as yourself, and not as a group or a channel."
NEW_ALONE = "Send /new by itself, and then your message."
NOT_YOURS = "Only the person who was asked can answer this, while their conversation is kept."
OUTGROWN = "This conversation has grown too long for me to read all of it, so I no longer see its oldest messages."
ANSWERED = "This is no longer waiting for an answer."

_BY_CODE = {
    "already_answered": ANSWERED,
    "unknown_pause": ANSWERED,
    "context_length_exceeded": "This conversation is too long for the model. Send /new to start another.",
    "too_many_open_turns": "Too many of your messages are waiting. Send this one again when they have answers.",
}


def welcome(target: TargetInfo) -> str:
    about = target.description or f"This is {target.name}."
    return f"{about}\n\nSend a message, a photo or a document. /new starts a new conversation."


def stranger(user_id: int) -> str:
    return f"This bot is private. Its owner can let you in by your Telegram id, which is {user_id}."


def failure(error: AgentfnError) -> str:
    if error.code in _BY_CODE:
        return _BY_CODE[error.code]
    if error.code == "invalid_answer":
        fault = error.message.partition("` ")[2]  # What follows the pause's id, which a person never sees.
        return f"That answer {fault} Answer again, or send /new to start over."
    warning = " Some of it may have been done, so check before you ask again." if error.tools_ran else ""
    return f"Sorry, that did not work. {error.message}{warning}"
