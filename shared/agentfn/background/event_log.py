"""A background turn's events, stored in numbered batches so that any instance can stream them."""

import asyncio
import contextlib
from collections.abc import Sequence

import msgspec

from agentfn.engine.stream import coalesce
from agentfn.errors import Unavailable
from agentfn.tables import Put, Write
from agentfn.threads.codec import chunk_keys
from agentfn.threads.lease import Lease
from agentfn.threads.records import Events, Progress, events_key, progress_key
from agentfn.turn import Part, Restarted

FLUSH_SECONDS = 0.2


class EventLog:
    def __init__(self, lease: Lease) -> None:
        self._lease = lease
        self._stored = lease.entry.events
        self._waiting: list[Part | Restarted] = []
        self._cut: bytes | None = None
        """The batch being written. A write with no answer may have reached readers, so a retry must not add to it."""
        self._step_chunks: list[str] | None = None if lease.entry.events else []
        self._arrived = asyncio.Event()
        self._lock = asyncio.Lock()
        self._flushing = asyncio.create_task(self._keep_flushing())

    def put(self, event: Part | Restarted) -> None:
        self._waiting.append(event)
        self._arrived.set()

    def stop_flushing(self) -> None:
        self._flushing.cancel()

    async def _keep_flushing(self) -> None:
        while True:
            await self._arrived.wait()
            self._arrived.clear()
            with contextlib.suppress(Unavailable):  # The next flush retries. A lost lease is noticed elsewhere.
                await self._flush(())
            await asyncio.sleep(FLUSH_SECONDS)

    async def save(self, progress: Progress) -> None:
        """Store a workflow's finished step together with its events, and remove the chunks of the step before."""
        thread, check, key = self._lease.thread, self._lease.check, progress_key(self._lease.entry.position)
        if self._step_chunks is None:  # An earlier attempt may have stored a step.
            rows = await thread.store.read(thread.partition, key, key, 1)
            self._step_chunks = chunk_keys(key, rows[0].value) if rows else []
        staged = await thread.stage(key, progress, check)
        await self._flush(staged)
        assert isinstance(staged[0], Put)
        old, self._step_chunks = self._step_chunks, chunk_keys(key, staged[0].value)
        await thread.delete(old, check)

    async def remainder(self) -> tuple[list[Write], int]:
        """The writes for the last batch, to go with the commit, and the number of batches with it."""
        async with self._lock:  # A flush that is under way finishes, so that nothing is written twice.
            self.stop_flushing()
            await self._settle()
            writes, self._cut = await self._stage(), None
            return writes, self._stored + bool(writes)

    async def _flush(self, progress: Sequence[Write]) -> None:
        async with self._lock:
            await self._settle()
            await self._write(await self._stage(), progress)

    async def _settle(self) -> None:
        if self._cut is not None:
            await self._write(await self._stage(), ())

    async def _stage(self) -> list[Write]:
        if self._cut is None and self._waiting:
            self._cut, self._waiting = msgspec.json.encode(coalesce(self._waiting)), []
        if self._cut is None:
            return []
        lease, key = self._lease, events_key(self._lease.entry.position, self._stored)
        await lease.store_texts(self._cut)
        return await lease.thread.stage(key, Events(data=self._cut), lease.check, lease.texts)

    async def _write(self, batch: list[Write], progress: Sequence[Write]) -> None:
        if batch or progress:
            fields = {"has_progress": True} if progress else {}
            await self._lease.write([*batch, *progress], events=self._stored + bool(batch), **fields)
            self._stored, self._cut = self._stored + bool(batch), None
