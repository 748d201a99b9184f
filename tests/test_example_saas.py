"""examples/saas.py, used as its customers and its operator would use it."""

import csv
import subprocess
import sys

import openai
import pytest

from tests.support.issuer import Issuer
from tests.support.process import wait_until
from tests.support.receiver import SECRET, Receiver
from tests.support.server import Server, importable

APP = "examples.saas:host"


class Desk:
    def __init__(self, server, issuer, receiver, env):
        self.server, self.issuer, self.receiver, self.env = server, issuer, receiver, env

    def client(self, person, **claims):
        return openai.OpenAI(
            base_url=f"{self.server.url}/v1", api_key=self.issuer.mint(person, **claims), max_retries=0
        )


@pytest.fixture(scope="module")
def desk(model, tmp_path_factory):
    with Issuer() as issuer, Receiver() as receiver:
        env = {**model.env, **issuer.environ, "WEBHOOK_URL": receiver.url, "WEBHOOK_SECRET": SECRET}
        env["AGENTFN_STORE"] = f"sqlite:{tmp_path_factory.mktemp('saas') / 'state.db'}"
        with Server(APP, env) as server:
            yield Desk(server, issuer, receiver, env)


def test_a_company_is_held_to_its_plan_and_billed(desk):
    free, team = [desk.client(name, org="small") for name in "xy"], desk.client("z", org="large", plan="team")
    used = [free[n % 2].responses.create(model="support", input="hi").usage.input_tokens for n in range(5)]
    with pytest.raises(openai.RateLimitError, match="turns_per_minute"):
        free[0].responses.create(model="support", input="hi")
    assert [team.responses.create(model="support", input="hi").status for _ in range(6)] == ["completed"] * 6

    command = [sys.executable, "-m", "agentfn_serve", "usage", "--app", APP]
    printed = subprocess.run(command, env=importable(desk.env), capture_output=True, text=True, check=True).stdout
    bills = {row["owner"]: (row["turns"], row["input_tokens"]) for row in csv.DictReader(printed.splitlines())}
    assert (bills["small"], bills["large"][0]) == (("5", str(sum(used))), "6")


def test_a_token_that_names_no_company_is_refused(desk):
    with pytest.raises(openai.PermissionDeniedError):
        desk.client("x").responses.create(model="support", input="hi")


def test_the_backend_hears_of_an_approval_and_of_its_decision(desk):
    def heard():
        return [
            (event["type"], event["data"]["id"]) for event in desk.receiver.events if event["data"]["owner"] == "acme"
        ]

    client, before = desk.client("x", org="acme"), len(desk.receiver.posts)
    asked = client.responses.create(model="support", input='/call refund {"order": "A1"}')
    desk.receiver.wait(before + 1)
    answer = {"type": "mcp_approval_response", "approval_request_id": asked.output[-1].id, "approve": True}
    done = client.responses.create(model="support", input=[answer], previous_response_id=asked.id)
    assert "refunded A1 for acme" in done.output_text
    desk.receiver.wait(before + 2)
    assert heard() == [("approval.requested", asked.output[-1].id), ("approval.decided", asked.output[-1].id)]


def test_the_assistant_keeps_each_companys_notes_and_reminders_apart(desk):
    def say(person, org, text):
        return desk.client(person, org=org).responses.create(model="assistant", input=text).output_text

    say("x", "north", '/call file_memory_write {"file_name": "hours.md", "content": "closed on Fridays"}')
    say("x", "north", '/call create_schedule {"input": "Call the carrier.", "at": "in 2 hours"}')
    recall = '/call file_memory_read {"file_name": "hours.md"}\n/call list_schedules'
    colleague, stranger = say("y", "north", recall), say("z", "south", recall)
    for kept in ("closed on Fridays", "Call the carrier."):
        assert (kept in colleague, kept in stranger) == (True, False)


def test_a_manager_of_the_same_company_decides_a_credit_past_the_plans_limit(desk):
    def heard():
        events = (event for event in desk.receiver.events if event["data"]["owner"] == "east")
        return {(event["type"], event["data"]["id"], event["data"].get("status")) for event in events}

    clerk = desk.client("x", org="east", roles=["manager"])
    manager, stranger = (desk.client(name, org=org, roles=["manager"]) for name, org in (("y", "east"), ("z", "west")))
    for amount in (5, 6):
        clerk.responses.create(model="support", input=f'/call credit {{"account": "K1", "amount": {amount}}}')
    first, second = (each["id"] for each in manager.get("/approvals", cast_to=object)["data"])
    for _ in range(3):
        clerk.responses.create(model="support", input="hi")
    with pytest.raises(openai.RateLimitError):
        clerk.responses.create(model="support", input="hi")

    for person, refusal in ((clerk, openai.PermissionDeniedError), (stranger, openai.NotFoundError)):
        with pytest.raises(refusal):
            person.post(f"/approvals/{first}", body={"approve": True}, cast_to=object)
    assert manager.post(f"/approvals/{first}", body={"approve": True}, cast_to=object)["decided_by"].endswith("#y")
    clerk.delete(f"/approvals/{second}", cast_to=object)
    wait_until(lambda: len(heard()) == 4, "the events")
    requested = {("approval.requested", id, None) for id in (first, second)}
    assert heard() == requested | {("approval.decided", first, "approved"), ("approval.decided", second, "withdrawn")}
    wait_until(lambda: clerk.get("/usage", cast_to=object)["data"][0]["turns"] == 6, "the turn to be counted")
    assert "credited 5 to K1 for east" in clerk.get("/me/data", cast_to=str)
