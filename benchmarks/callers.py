"""Threads over the other protocols, each sent as its clients send it."""

import asyncio
import json
import uuid
from functools import partial

from benchmarks.client import Thread, events, expect, send

_MCP_VERSION = "2026-07-28"


class ChatThread(Thread):
    def __init__(self, **arguments):
        super().__init__(**arguments)
        self._messages = []

    async def say(self, server, input):
        self._messages.append({"role": "user", "content": input})
        body = {"model": self.model, "messages": self._messages, "stream": self.stream}
        content = await send(server, "/v1/chat/completions", body)
        if self.stream:
            said = "".join(chunk["choices"][0]["delta"].get("content", "") for chunk in events(content))
        else:
            said = json.loads(content)["choices"][0]["message"]["content"]
        self._messages.append({"role": "assistant", "content": said})
        return said


class AguiThread(Thread):
    def __init__(self, **arguments):
        super().__init__(**arguments)
        self._messages = []

    async def say(self, server, input):
        self._messages.append({"id": uuid.uuid4().hex, "role": "user", "content": input})
        body = {"threadId": self.name, "runId": uuid.uuid4().hex, "messages": self._messages}
        sent = events(await send(server, f"/agui/{self.model}", body | {"state": {}, "tools": [], "context": []}))
        expect(sent[-1]["type"], "RUN_FINISHED")
        pieces = [event for event in sent if event["type"] == "TEXT_MESSAGE_CONTENT"]
        said = "".join(piece["delta"] for piece in pieces)
        self._messages.append({"id": pieces[0]["messageId"], "role": "assistant", "content": said})
        return said


class A2aThread(Thread):
    async def say(self, server, input):
        message = {"messageId": uuid.uuid4().hex, "role": "ROLE_USER", "contextId": self.name}
        method = "SendStreamingMessage" if self.stream else "SendMessage"
        body = _rpc(method, message=message | {"parts": [{"text": input}]})
        content = await send(server, f"/a2a/{self.model}", body, {"a2a-version": "1.0"})
        if not self.stream:
            return json.loads(content)["result"]["task"]["artifacts"][-1]["parts"][0]["text"]
        results = [event["result"] for event in events(content)]
        expect(results[-1]["statusUpdate"]["status"]["state"], "TASK_STATE_COMPLETED")
        pieces = [result["artifactUpdate"]["artifact"] for result in results if "artifactUpdate" in result]
        return "".join(piece["parts"][0]["text"] for piece in pieces)


class McpThread(Thread):
    """Streamed, it asks for progress notifications."""

    _thread_id = None

    async def say(self, server, input):
        meta = {"io.modelcontextprotocol/protocolVersion": _MCP_VERSION}
        meta |= {"io.modelcontextprotocol/clientCapabilities": {}} | ({"progressToken": 1} if self.stream else {})
        arguments = {"message": input} | ({"thread_id": self._thread_id} if self._thread_id else {})
        headers = {"mcp-protocol-version": _MCP_VERSION, "mcp-method": "tools/call", "mcp-name": self.model}
        body = _rpc("tools/call", name=self.model, arguments=arguments, _meta=meta)
        content = await send(server, "/mcp", body, headers | {"accept": "application/json, text/event-stream"})
        result = (events(content)[-1] if self.stream else json.loads(content))["result"]["structuredContent"]
        self._thread_id = result["thread_id"]
        return result["text"]


class TelegramThread(Thread):
    def __init__(self, telegram, server):
        super().__init__()
        self._chat = telegram.chat(f"{server.url}/telegram/{self.model}")

    async def say(self, server, input):
        return (await asyncio.to_thread(self._chat.ask, input)).text


PROTOCOLS = {
    "Responses": partial(Thread, named=True),
    "Chat Completions": ChatThread,
    "A2A": A2aThread,
    "MCP": McpThread,
    "AG-UI": AguiThread,
}


def _rpc(method, **params):
    return {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
