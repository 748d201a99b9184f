"""Drives the framework's `AGUIChatClient`, in a process that has the version of `ag_ui` that it asks for."""

import asyncio
import dataclasses
import json
import sys
import traceback
from collections import defaultdict
from importlib import import_module

from agent_framework import Agent, AgentSession, Content, Message

from tests.clients.driver import PICTURE, Say, Seen, locate

AGUIChatClient = import_module("agent_framework_ag_ui").AGUIChatClient  # It is not in the tests' own environment.
SESSIONS = defaultdict(AgentSession)


async def run(target, thread, urls, say):
    seen, resume = Seen(), {}
    input = [Message("user", [say.text, *[Content.from_data(PICTURE, "image/png")] * say.picture])]
    for url in urls:
        async with AGUIChatClient(endpoint=f"{url}/agui/{target}") as client:
            agent, options = Agent(client, tools=[locate] * say.tool), {"metadata": {"thread_id": thread}, **resume}
            stream = agent.run(input, session=SESSIONS[thread], options=options, stream=True)
            details = [update.additional_properties or {} async for update in stream]
            seen.text = (await stream.get_final_response()).text
        custom = [each["ag_ui_custom_event"] for each in details if "ag_ui_custom_event" in each]
        seen.links += [event["value"]["url"] for event in custom if event["name"] in ("file", "citation")]
        if not (interrupts := [interrupt for each in details for interrupt in each.get("interrupts", ())]):
            break
        seen.asked += map(json.dumps, interrupts)
        input, resume = [], {"resume": [{"interruptId": each["id"], "payload": say.answer} for each in interrupts]}
    return dataclasses.asdict(seen)


async def answer(command):
    try:
        seen = await run(**command | {"say": Say(**command["say"])})
    except (Exception, asyncio.CancelledError):
        seen = {"error": traceback.format_exc()}
    print(json.dumps(seen), flush=True)


async def main():
    running = None
    while line := await asyncio.to_thread(sys.stdin.readline):
        if "stop" in (command := json.loads(line)):
            running.cancel()
        else:
            running = asyncio.create_task(answer(command))


asyncio.run(main())
