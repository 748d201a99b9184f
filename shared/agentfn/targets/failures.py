"""What a caller is told when a target raises: the kind of failure, and none of its text."""

import re

from agentfn.causes import chain_of
from agentfn.errors import MEANING, AgentfnError, Invalid, RateLimited, SetupError, TurnFailed, not_set_up
from agentfn.models.reports import problem_of
from agentfn.targets.options import name_taken

_DUPLICATE_TOOL = re.compile(r"Duplicate tool name '([\w.-]{1,128})'")


def public_error(error: BaseException) -> AgentfnError:
    for cause in chain_of(error):
        if isinstance(known := getattr(cause, MEANING, cause), AgentfnError):
            return known
        if isinstance(cause, SetupError):
            return not_set_up()
        if isinstance(cause, ValueError) and (duplicate := _DUPLICATE_TOOL.match(str(cause))):
            return name_taken(duplicate[1])
    # A custom agent may call a provider's SDK itself. Its 401 or 404, though, may be from any service.
    if isinstance(meaning := problem_of(error).meaning, Invalid | RateLimited):
        return meaning
    return TurnFailed("The turn failed in the model, an agent or a workflow. The server's log says where.")
