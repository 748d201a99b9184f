"""An agent's session as bytes. What cannot come back as it was fails the turn, and is never stored changed."""

import io
import pickle
from typing import Any

from agent_framework import AgentSession, register_state_type
from pydantic import BaseModel

from agentfn.errors import TurnFailed, Unreadable

# The framework's own JSON loses tuples and integer keys, and takes any dict with a "type" for one of its objects.
# So plain data is pickled, and loading allows these classes and nothing else.
_PLAIN = {
    "builtins": {"complex", "bytearray"},
    "collections": {"OrderedDict", "Counter", "deque"},
    "datetime": {"date", "datetime", "time", "timedelta", "timezone"},
    "decimal": {"Decimal"},
    "uuid": {"UUID"},
}


def encode_session(session: AgentSession, default_id: str) -> bytes:
    """Empty for a session that holds nothing."""
    session_id = None if session.session_id == default_id else session.session_id
    if not (session.state or session.service_session_id or session_id):
        return b""
    file = io.BytesIO()
    pickler = _SessionPickler(file, protocol=5)
    pickler.fast = True  # With no memo, equal states give equal bytes.
    try:
        pickler.dump((session_id, session.service_session_id, session.state))
    except (ValueError, TypeError, RecursionError, pickle.PicklingError) as error:
        raise _unstorable("a value that refers to itself, or cannot be copied") from error
    return file.getvalue()


def decode_session(encoded: bytes, default_id: str) -> AgentSession:
    try:
        session_id, service_id, state = _Unpickler(io.BytesIO(encoded)).load() if encoded else (None, None, {})
    except Exception as error:
        raise Unreadable("This thread's session holds a value that this app can no longer load.") from error
    session = AgentSession(session_id=session_id or default_id, service_session_id=service_id)
    session.state = state
    return session


class _SessionPickler(pickle.Pickler):
    def persistent_id(self, value: Any) -> Any:
        """Other objects go through the framework, which knows those that are registered with it."""
        kind = value if isinstance(value, type) else type(value)
        if type(value) in _BUILT_IN or kind.__qualname__ in _PLAIN.get(kind.__module__, ()):
            return None
        saved = (kind.__module__, kind.__qualname__, _to_framework(value))
        try:
            restored = _restore(*saved)
            same = _to_framework(restored) == saved[2] and (not hasattr(kind, "model_dump") or restored == value)
        except Exception:
            same = False
        if not same:
            raise _unstorable(f"a `{kind.__qualname__}`")
        return saved


_BUILT_IN = {type(None), bool, int, float, str, bytes, list, tuple, dict, set, frozenset}


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if name not in _PLAIN.get(module, ()):
            raise pickle.UnpicklingError(f"{module}.{name} is not allowed in a session.")
        return super().find_class(module, name)

    def persistent_load(self, saved: Any) -> Any:
        return _restore(*saved)


def _to_framework(value: Any) -> Any:
    holder = AgentSession(session_id="holder")
    holder.state = {"value": value}
    saved = holder.to_dict()["state"]["value"]
    if not isinstance(saved, dict):
        raise _unstorable(f"a `{type(value).__qualname__}`")
    return saved


def _restore(module: str, name: str, saved: Any) -> Any:
    def load() -> Any:
        return AgentSession.from_dict({"session_id": "holder", "state": {"value": saved}}).state["value"]

    value = load()
    # The framework registers a Pydantic class only in the process that first saves one. Nothing is imported for it.
    if isinstance(value, dict) and (kind := _model_class(module, name)):
        register_state_type(kind, type_id=saved["type"])
        value = load()
    if type(value).__qualname__ != name:
        raise TypeError(f"{name} is not registered.")
    return value


def _model_class(module: str, name: str) -> type[BaseModel] | None:
    kinds = [BaseModel]
    for kind in kinds:
        if (kind.__module__, kind.__qualname__) == (module, name):
            return kind
        kinds += kind.__subclasses__()
    return None


def _unstorable(what: str) -> TurnFailed:
    return TurnFailed(
        f"The session's state holds {what}, which cannot be stored. Use plain data, or call register_state_type().",
        code="state_not_storable",
    )
