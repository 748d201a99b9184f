"""The Python clients of A2A and MCP."""

import json
import ssl
import uuid
from typing import ClassVar

import httpx
from a2a.client import A2ACardResolver, ClientConfig, create_client
from a2a.types import a2a_pb2 as wire
from agent_framework import Content, MCPStreamableHTTPTool, Message
from agent_framework_a2a import A2AAgent
from google.protobuf.json_format import MessageToDict, ParseDict
from mcp import Client
from mcp.types import ElicitResult

from tests.clients.driver import PICTURE, Driver, Seen, data_url

A2A_CANNOT = {"client_tool": "A2A has no way to offer a tool."}
MCP_CANNOT = {
    "client_tool": "An MCP call has no way to offer a tool.",
    "attachment": "An MCP tool's arguments are JSON that a model writes, with no type for a file.",
}
_TLS = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)


class A2aSdk(Driver):
    name = "A2A SDK for Python"
    cannot = A2A_CANNOT

    async def say(self, say):
        parts = [wire.Part(text=say.text), *[wire.Part(raw=PICTURE, media_type="image/png")] * say.picture]
        seen, task_id = Seen(), None
        while parts:
            ids = {"message_id": uuid.uuid4().hex, "context_id": self.thread, "task_id": task_id}
            request = wire.SendMessageRequest(message=wire.Message(role=wire.ROLE_USER, parts=parts, **ids))
            async with httpx.AsyncClient(timeout=60, verify=_TLS) as http:
                client = await create_client(f"{self.next_url()}/a2a/{self.target}", ClientConfig(httpx_client=http))
                events = [event async for event in client.send_message(request)]
            for update in (event.artifact_update for event in events if event.HasField("artifact_update")):
                if update.artifact.name == "answer":
                    seen.text = seen.text * update.append + "".join(part.text for part in update.artifact.parts)
                seen.links += [data_url(part.media_type, part.raw) for part in update.artifact.parts if part.raw]
                seen.links += [each["url"] for each in MessageToDict(update.artifact.metadata).get("citations", ())]
            status, task_id, parts = events[-1].status_update.status, events[0].task.id, []
            if status.state == wire.TASK_STATE_INPUT_REQUIRED:
                seen.asked.append(status.message.parts[0].text)
                parts = [ParseDict({"data": say.answer}, wire.Part())]
        return seen


class FrameworkA2a(Driver):
    name = "Agent Framework, `A2AAgent`"
    cannot = A2A_CANNOT
    session = None

    async def say(self, say):
        seen, input = Seen(), [Content.from_text(say.text), *[Content.from_data(PICTURE, "image/png")] * say.picture]
        while input:
            async with httpx.AsyncClient(timeout=60, verify=_TLS) as http:
                card = await A2ACardResolver(http, f"{self.next_url()}/a2a/{self.target}").get_agent_card()
                agent = A2AAgent(agent_card=card, http_client=http)
                self.session = self.session or agent.create_session()
                response = await agent.run(Message("user", input), session=self.session)
            seen.asked += [request.text for request in response.user_input_requests]
            input = [Content.from_data(json.dumps(say.answer).encode(), "application/json")]
            input = input if response.user_input_requests else []
        seen.text = response.text
        seen.links = [content.uri for message in response.messages for content in message.contents if content.uri]
        seen.links += [each["url"] for each in response.additional_properties.get("a2a", {}).get("citations", ())]
        return seen


def form_answer(answer):
    """The person's answer, in the fields of its form."""
    return {"approve" if name == "approved" else name: value for name, value in answer.items()}


class McpSdk(Driver):
    name = "MCP SDK for Python, 2026-07-28"
    cannot = MCP_CANNOT
    mode = "auto"

    async def say(self, say):
        seen = Seen()

        async def ask(context, form):
            seen.asked.append(form.message)
            return ElicitResult(action="accept", content=form_answer(say.answer))

        async with Client(f"{self.next_url()}/mcp", mode=self.mode, elicitation_callback=ask) as client:
            assert client.protocol_version == self.name[-10:]
            result = await client.call_tool(self.target, {"message": say.text, "thread_id": self.thread})
        seen.text = result.content[0].text
        seen.links = [data_url(block.mime_type, block.data) for block in result.content if block.type == "image"]
        seen.links += [each["url"] for each in result.structured_content.get("citations", ())]
        return seen


class EarlierMcpSdk(McpSdk):
    name = "MCP SDK for Python, 2025-11-25"
    mode = "legacy"


class FrameworkMcp(Driver):
    name = "Agent Framework, `MCPStreamableHTTPTool`"
    cannot: ClassVar = MCP_CANNOT | dict.fromkeys(
        ("approve", "decline"), "The client shows no forms. Its result has a link, where a person answers."
    )

    async def say(self, say):
        seen, message = Seen(), say.text
        while message:
            async with MCPStreamableHTTPTool("agentfn", f"{self.next_url()}/mcp", tool_result_content="both") as tool:
                contents = await tool.call_tool(self.target, message=message, thread_id=self.thread)
            result = next(json.loads(each.text) for each in contents if (each.text or "").startswith('{"'))
            seen.asked += [json.dumps(pause) for pause in result.get("pauses", ())]
            message = json.dumps(say.answer) if result["status"] == "paused" else None
        seen.text = result["text"]
        seen.links = [each.uri for each in contents if each.uri] + [each["url"] for each in result.get("citations", ())]
        return seen
