"""The turn that answers a paused one, in a retried call and in a task alike."""

from agentfn import AgentfnError, Turn, TurnArguments
from agentfn_serve.mcp.rpc import Json, RpcError

USED = "idempotency_key_reused"


def label(paused: Turn) -> str:
    """Ties the answering turn to the paused one even while it is open, and if it fails."""
    return f"mcp:{paused.id}"


def paused_id(turn: Turn) -> str | None:
    """The id of the paused turn that this one's `label` ties it to."""
    prefix, _, rest = (turn.label or "").partition(":")
    return rest if prefix == "mcp" else None


def arguments(paused: Turn, answers: Json) -> TurnArguments:
    """The retry key makes a pause single use: the same answers get the first result again, and others are refused."""
    return {"parent": paused.id, "answers": answers, "idempotency_key": label(paused), "label": label(paused)}


def refusal(paused: Turn, error: AgentfnError) -> RpcError | None:
    """The error for answers that were not taken, or `None` if it was the turn that failed."""
    if error.code != USED and error.param != "answers" and error.status != 403:
        return None
    refused = RpcError.of_method(error)
    if error.code == USED:
        refused.message = "This request already has an answer, and the first answer is final."
    refused.data = {"code": "already_answered" if error.code == USED else error.code, "thread_id": paused.thread_id}
    return refused
