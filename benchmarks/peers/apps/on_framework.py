"""The least that a host of the framework could do: no store, no checks, and only the fields that are read."""

import os
import sys

import msgspec
import uvicorn
from agent_framework import Agent
from agent_framework_openai import OpenAIChatClient, OpenAIChatCompletionClient

client = OpenAIChatClient if os.environ["BENCH_API"] == "responses" else OpenAIChatCompletionClient
agent = Agent(client=client(model="model"), instructions="Answer briefly.", default_options={"store": False})
sessions = {}


async def app(scope, receive, send):
    request = msgspec.json.decode((await receive())["body"])
    if (session := sessions.get(request["conversation"])) is None:
        session = sessions[request["conversation"]] = agent.create_session()
    await send({"type": "http.response.start", "status": 200})
    if not request.get("stream"):
        output = [{"content": [{"text": (await agent.run(request["input"], session=session)).text}]}]
        await send({"type": "http.response.body", "body": msgspec.json.encode({"output": output})})
        return
    async for update in agent.run(request["input"], session=session, stream=True):
        # The Responses client ends by repeating the whole text, as a replacement.
        said = "".join(each.text for each in update.contents if each.type == "text" and each.merge_mode != "replace")
        event = msgspec.json.encode({"type": "response.output_text.delta", "delta": said})
        await send({"type": "http.response.body", "body": b"data: %s\n\n" % event, "more_body": True})
    await send({"type": "http.response.body"})


uvicorn.run(app, host="127.0.0.1", port=int(sys.argv[1]), lifespan="off", log_level="warning", access_log=False)
