"""Addresses. The owner is part of every one, and they are made of hashes, so no client text reaches a key."""

from msgspec import Struct

from agentfn.identity import digest

_END_OF_TIME = 16**12 - 1
_RECORDS = "r"


class Owner(Struct, frozen=True):
    """A caller's space, or the part of it that belongs to one named user."""

    root: str
    user: str

    @classmethod
    def of(cls, key: str, user: str | None) -> "Owner":
        return cls(digest("owner", key), digest("user", key, user))

    @property
    def index(self) -> str:
        """The partition that lists the threads of the caller and of all its users."""
        return f"o-{self.root}"

    def partition(self, thread: str) -> str:
        return thread_partition(self.user, thread)

    def derive(self, kind: str, target: str, name: str) -> str:
        """The thread that a name or a retry key stands for."""
        return digest(kind, self.user, target, name)

    def collection(self, name: str, target: str | None = None) -> str:
        """The partition of a collection of owner records. It has a head, and is written as a thread is."""
        names = (name,) if target is None else (name, target)
        return f"{_RECORDS}-{self.user}-{digest('records', self.user, *names)}"

    def index_key(self, partition: str, generation: str, created: float) -> str:
        """Threads sort newest first, and collections after them."""
        order = _RECORDS if is_collection(partition) else time_order(created)
        return f"{self.user}.{order}.{partition[-32:]}.{generation}"


def time_order(time: float) -> str:
    """Part of a key that sorts the latest time first, to the millisecond."""
    return f"{_END_OF_TIME - int(time * 1000):012x}"


def activity_index(index: str) -> str:
    """The partition that lists the threads of this index again, under the times of later turns."""
    return f"v-{index.removeprefix('o-')}"


def is_collection(partition: str) -> bool:
    return partition.startswith(f"{_RECORDS}-")


def thread_partition(user: str, thread: str) -> str:
    return f"t-{user}-{thread}"


def parse_index_key(key: str) -> tuple[str, str]:
    """The partition and the generation of the thread or the collection that an index row lists."""
    user, order, name, generation = key.split(".")
    return f"{_RECORDS}-{user}-{name}" if order == _RECORDS else thread_partition(user, name), generation
