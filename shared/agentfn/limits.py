"""The stated limits. A request past one is refused at once, with the limit's name."""

from collections.abc import Iterable

from agentfn.errors import Invalid, TooLarge

REQUEST_BYTES = 20 * 1024 * 1024
JSON_DEPTH = 64
JSON_VALUES = 500_000
ID_LENGTH = 256
CLIENT_TOOLS = 128
INPUT_MESSAGES = 50_000
INPUT_PARTS = 100_000
OPEN_TURNS = 32
THREAD_TURNS = 10_000
THREAD_BYTES = 300 * 1024 * 1024
PAGE_BYTES = 16 * 1024 * 1024
HISTORY_BYTES = 64 * 1024 * 1024
BACKGROUND_ATTEMPTS = 5
FOLLOW_UP_DATA = 16_000
FOLLOW_UP_SAVED_BYTES = 100_000
PRIVATE_BYTES = 100_000
RECORD_BYTES = 250_000
RECORDS_A_WRITE = 8
SHARED_ROW_BYTES = 50_000
SHARED_ROWS_A_WRITE = 50
BYTES_A_WRITE = 400_000
"""A write of records or shared rows is one transaction, and this keeps it within a DynamoDB partition's second."""


def check_id(value: object, param: str) -> str:
    """A name or id that a caller sent, if it is one."""
    if not isinstance(value, str) or not value:
        raise Invalid(f"`{param}` must be a non-empty string.", param=param)
    if len(value) > ID_LENGTH:
        raise Invalid(f"`{param}` is past the limit of {ID_LENGTH} characters an id.", code="id_too_long", param=param)
    return value


def check_private(data: bytes) -> bytes:
    if len(data) > PRIVATE_BYTES:
        raise TooLarge(f"A thread's private value is past the limit of {PRIVATE_BYTES:,} bytes.")
    return data


def check_follow_up_data(data: str, param: str) -> None:
    if len(data) > FOLLOW_UP_DATA:
        raise Invalid(f"A follow-up's data is past the limit of {FOLLOW_UP_DATA:,} characters.", param=param)


def check_write(values: Iterable[bytes]) -> None:
    if sum(map(len, values)) > BYTES_A_WRITE:
        raise TooLarge(f"One write is past the limit of {BYTES_A_WRITE:,} bytes of JSON in all.")


def check_parts(count: int, param: str = "input") -> None:
    if count > INPUT_PARTS:
        raise Invalid(f"The input is past the limit of {INPUT_PARTS:,} parts.", code="too_many_parts", param=param)
