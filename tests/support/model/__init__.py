"""A model behind four wire formats, each of which refuses what the real service refuses.

By default it answers `heard: one | two`, listing the user texts that it was sent. When the transcript ends in tool
results it answers `results: one | two`. Lines of the last user message steer it, or of the instructions if that message
has none, so a test can steer it through any number of processes:

    /say TEXT           answer TEXT, which may be JSON
    /tokens N [DELAY]   answer `t0 t1 …`, DELAY seconds apart
    /call NAME [JSON]   call a tool; several lines make several calls at once
    /reason TEXT        reason first
    /cite URL [TITLE]   name a source for the answer's first word
    /refuse TEXT        decline, with TEXT
    /comment TEXT       say TEXT first: as commentary on Responses, and before the calls on Chat Completions
    /gate NAME          hold the answer after its first token, until `model.gate(NAME).release()`
    /fail HOW [TIMES]   HOW is an HTTP status or a name in `errors.py`; with TIMES, only that often for this message
    /fail-after-tool HOW [TIMES]    the same, once a tool's result has come back
    /cut                drop the connection after the first token
    /length             end as if out of tokens
    /pieces JSON        answer with this list of tokens
    /stall              send nothing at all
    /end HOW            `failed`: say that the reply failed; `error`: send an error within the stream; `silent`: stop
                        with no last event; `html`: answer with a web page; `filter`: be filtered part way; `blocked`:
                        before saying anything; `empty`: say nothing; `in-reasoning`, `in-call`: run out of tokens there

A link with `expired` in it, or in `model.expired`, cannot be fetched, and a file that holds `corrupt` cannot be read.
The name of the model that is asked for picks the ways of one service: see `chat.py` and `responses.py`.
"""

from tests.support.model.endpoint import Gate, Model
from tests.support.model.script import UPSTREAM_SECRET, Request

__all__ = ["UPSTREAM_SECRET", "Gate", "Model", "Request"]
