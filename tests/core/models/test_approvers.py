"""Each provider takes the call that is made again after an approver's decision, and the history around it."""

from tests.core.addons.test_approvers import BOSS, ON_THREAD, REFUND, Office, settled
from tests.core.models.conftest import FORMATS, SERVERS, on


@on(*FORMATS, *SERVERS)
async def test_an_approval_and_a_refusal_reach_the_model(provider):
    host = await Office(provider).start()
    calls = f"/reason thinking it over\n/call look\n{REFUND}\n{REFUND.replace('A1', 'B2')}"
    asked = await host.run("a", calls, **ON_THREAD)
    await host.run("a", "any news?", **ON_THREAD)
    for id, approve, heard in zip(asked.approval_ids, (True, False), ("refunded A1", "declined"), strict=True):
        await host.approvals(BOSS).decide(id, approve)
        assert heard in (await settled(host)).text
    assert (await host.run("a", "thanks", **ON_THREAD)).status == "completed"
