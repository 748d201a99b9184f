"""What a model is told about a server's call that a client's transcript has, with no result."""

STOPPED = (
    "The outcome of this call is unknown: its run was stopped before it gave a result. "
    "It may or may not have taken effect."
)
