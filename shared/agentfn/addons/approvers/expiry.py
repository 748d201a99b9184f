"""The timer's part in an approval that the caller gives: it cancels the paused turn once its time is up."""

from agentfn import DAY, AgentfnError, Host, Referrals, digest, telemetry
from agentfn.addons.approvers.index import moment

_KEEP_SECONDS = 7 * DAY
"""For how long after it is due a row is kept, if no timer deals with it."""


class PauseExpiry:
    """One target's paused turns, by the time at which they expire. A row holds only its turn's address."""

    def __init__(self, host: Host, referrals: Referrals, target: str) -> None:
        self._host, self._referrals, self._part = host, referrals, digest(target)
        host.add_timer_job(f"approvals of {target}", self._run_due)

    async def add(self, address: str, seconds: float) -> None:
        due, rows = self._host.clock.now() + seconds, self._host.shared_rows("approvals.own", self._part)
        await rows.write({f"{moment(due)}.{address}": address}, expires=due + _KEEP_SECONDS)

    async def _run_due(self) -> None:
        rows = self._host.shared_rows("approvals.own", self._part)
        async for row in rows.scan("", moment(self._host.clock.now())):
            try:
                if not await self._referrals.may_appear(row.value):  # Its turn has ended.
                    await self._referrals.expire_pause(row.value)
                    await rows.write({row.key: None})
            except AgentfnError as error:  # One thread must not hold up those behind it.
                telemetry.log_failure("An expired approval could not be cancelled. The timer will try again.", error)
