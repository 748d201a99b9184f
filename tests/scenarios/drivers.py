"""One person's conversation with a target, through each protocol's real client.

A driver has those of these methods that its protocol can express:

- `say(text, on_text=None)` sends a message, and streams the reply if `on_text` is given.
- `approve(asked, yes)` and `answer(asked, value)` reply to a `Reply` that asked.
- `again()` repeats the last message, under the same retry key.
- `begin(text)` starts a turn without waiting for it, and `cancel()` stops that turn.

A driver's `mode` says how all its turns run: plain, streamed or in the background, as far as its protocol has a choice.
"""

import asyncio
import contextlib
import json
import ssl
from dataclasses import dataclass
from typing import Any

import httpx
import httpx2
import mcp_types
import openai
from a2a.client import ClientConfig, create_client
from a2a.utils.errors import A2AError
from mcp import Client, MCPError
from mcp.client.streamable_http import streamable_http_client

from tests.scenarios.sites import KEYS
from tests.serve.a2a import clients as a2a
from tests.serve.agui.client import Chat
from tests.serve.mcp.clients import Person, Task, Tasks
from tests.support.process import wait_until

_TLS = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # Spares each client the loading of certificates.


@dataclass(frozen=True)
class Reply:
    text: str = ""
    asks: str | None = None
    """What a person would be shown of an approval or a request."""
    handle: Any = None
    """What the protocol needs to answer that."""
    error: str | None = None


@dataclass
class Driver:
    url: str
    target: str
    thread: str
    who: str
    stack: contextlib.AsyncExitStack
    fixture: Any
    mode: str

    modes = ("plain", "streamed", "background")
    streams_aside = False
    """Text reaches the client by another way than the response."""

    async def open(self):
        pass

    @property
    def caller_id(self):
        return self.who

    def _listener(self, on_text):
        return on_text or (self.mode == "streamed" and (lambda _: None)) or None

    def _http(self, library=httpx2):
        return library.AsyncClient(headers={"authorization": f"Bearer {KEYS[self.who]}"}, timeout=60, verify=_TLS)


class _OpenAI(Driver):
    async def open(self):
        client = openai.AsyncOpenAI(
            base_url=f"{self.url}/v1", api_key=KEYS[self.who], max_retries=0, http_client=self._http()
        )
        self.client = await self.stack.enter_async_context(client)


class Responses(_OpenAI):
    async def say(self, text, on_text=None):
        self._last = (text, on_text, a2a.fresh())
        return await self.again()

    async def again(self):
        return await self._send(*self._last)

    async def approve(self, asked, yes):
        item = {"type": "mcp_approval_response", "approval_request_id": asked.handle.id, "approve": yes}
        return await self._send([item])

    async def answer(self, asked, value):
        item = {"type": "function_call_output", "call_id": asked.handle.call_id, "output": json.dumps(value)}
        return await self._send([item])

    async def begin(self, text):
        self._running = await self._create(text, background=True)

    async def cancel(self):
        assert (await self.client.responses.cancel(self._running.id)).status == "cancelled"

    def _create(self, input, **more):
        return self.client.responses.create(model=self.target, conversation=self.thread, input=input, **more)

    async def _send(self, input, on_text=None, key=None):
        headers = {"Idempotency-Key": key} if key else {}
        on_text, background = self._listener(on_text), self.mode == "background"
        try:
            response = await self._create(input, stream=bool(on_text), background=background, extra_headers=headers)
        except openai.APIStatusError as error:
            return Reply(error=error.message)
        if on_text:
            async for event in response:
                if event.type == "response.output_text.delta":
                    on_text(event.delta)
            response = event.response
        while response.status in ("queued", "in_progress"):
            await asyncio.sleep(0.05)
            response = await self.client.responses.retrieve(response.id)
        if response.error:
            return Reply(error=response.error.message)
        asked = next((item for item in response.output if item.type in ("mcp_approval_request", "function_call")), None)
        return Reply(response.output_text, asked and f"{asked.name} {asked.arguments}", asked)


class ChatCompletions(_OpenAI):
    modes = ("plain", "streamed")
    messages = ()

    async def say(self, text, on_text=None):
        return await self._send([*self.messages, {"role": "user", "content": text}], on_text)

    async def answer(self, asked, value):
        call_id = asked.handle[-1].tool_calls[0].id
        return await self._send(
            [*asked.handle, {"role": "tool", "tool_call_id": call_id, "content": json.dumps(value)}]
        )

    approve = answer

    async def begin(self, text):
        messages = [*self.messages, {"role": "user", "content": text}]
        self._running = await self.client.chat.completions.create(model=self.target, messages=messages, stream=True)

    async def cancel(self):
        await self._running.close()

    async def _send(self, messages, on_text=None):
        try:
            message = (await self._complete(messages, self._listener(on_text))).choices[0].message
        except openai.APIError as error:
            return Reply(error=error.message)
        self.messages = [*messages, message]
        return Reply(
            message.content or "", message.tool_calls and message.tool_calls[0].function.arguments, self.messages
        )

    async def _complete(self, messages, on_text):
        if not on_text:
            return await self.client.chat.completions.create(model=self.target, messages=messages)
        async with self.client.chat.completions.stream(model=self.target, messages=messages) as stream:
            async for event in stream:
                if event.type == "content.delta" and event.delta:
                    on_text(event.delta)
            return await stream.get_final_completion()


class A2A(Driver):
    async def open(self):
        http = await self.stack.enter_async_context(self._http(httpx))
        self.client, self.streaming = [
            await create_client(f"{self.url}/a2a/{self.target}", ClientConfig(httpx_client=http, streaming=streaming))
            for streaming in (False, True)
        ]

    async def say(self, text, on_text=None):
        self._last = (text, a2a.fresh())
        if not on_text:
            return await self.again()
        events = []
        async for event in self.streaming.send_message(a2a.request(text, context_id=self.thread)):
            events.append(event)
            if piece := a2a.streamed([event]):
                on_text(piece)
        return Reply(a2a.streamed(events))

    async def again(self):
        text, key = self._last
        return await self._send(text, context_id=self.thread, message_id=key)

    async def approve(self, asked, yes):
        return await self.answer(asked, {"approved": yes})

    async def answer(self, asked, value):
        return await self._send(a2a.data(value), task_id=asked.handle)

    async def begin(self, text):
        self._running = await a2a.send(self.client, text, context_id=self.thread, later=True)

    async def cancel(self):
        assert a2a.state(await self.client.cancel_task(a2a.wire.CancelTaskRequest(id=self._running.id))) == "canceled"

    async def _send(self, part, **fields):
        try:
            if self.mode == "streamed":
                task = (await a2a.stream(self.streaming, part, **fields))[0].task
            else:
                task = await a2a.send(self.client, part, later=self.mode == "background", **fields)
            task = task if self.mode == "plain" else await a2a.settled(self.client, task)
        except A2AError as error:
            return Reply(error=str(error))
        match a2a.state(task):
            case "input_required":
                return Reply(asks=str(a2a.pauses(task)), handle=task.id)
            case "completed":
                return Reply(a2a.answer(task))
        return Reply(error=str(task))


class MCP(Driver):
    async def open(self):
        self.client = await self._connect(**({"extensions": [Tasks()]} if self.mode == "background" else {}))

    async def say(self, text, on_text=None):
        return await self._call({"message": text, "thread_id": self.thread}, on_text)

    async def approve(self, asked, yes):
        return await self.answer(asked, {"approve": yes})

    async def answer(self, asked, value):
        if self.mode == "background":
            task_id, requests = asked.handle
            task, responses = (
                Task(self.client.session, task_id),
                {key: {"action": "accept", "content": value} for key in requests},
            )
            try:
                await task.send("update", inputResponses=responses)
            except MCPError as error:
                return Reply(error=str(error))
            return await self._settled(task)
        arguments, result = asked.handle
        responses = {key: mcp_types.ElicitResult(action="accept", content=value) for key in result.input_requests}
        return await self._call(arguments, input_responses=responses, request_state=result.request_state)

    async def begin(self, text):
        session = (await self._connect(extensions=[Tasks()])).session
        created = await session.call_tool(self.target, {"message": text, "thread_id": self.thread}, allow_claimed=True)
        self._running = Task(session, created.task_id)

    async def cancel(self):
        await self._running.send("cancel")
        assert (await self._running.send("get"))["status"] == "cancelled"

    async def _connect(self, **options):
        transport = streamable_http_client(
            f"{self.url}/mcp", http_client=await self.stack.enter_async_context(self._http())
        )
        return await self.stack.enter_async_context(Client(transport, elicitation_callback=Person(), **options))

    async def _settled(self, task):
        while (found := await task.send("get"))["status"] == "working":  # noqa: ASYNC110
            await asyncio.sleep(0.05)
        if requests := found.get("inputRequests"):
            return Reply(asks=str(requests), handle=(task.id, requests))
        return self._read(mcp_types.CallToolResult.model_validate(found["result"]))

    async def _call(self, arguments, on_text=None, **more):
        async def progress(done, total, message):
            if message != "Started":
                listener(message)

        if self.mode == "background":
            created = await self.client.session.call_tool(self.target, arguments, allow_claimed=True)
            return await self._settled(Task(self.client.session, created.task_id))
        if listener := self._listener(on_text):
            more["progress_callback"] = progress
        try:
            result = await self.client.session.call_tool(self.target, arguments, allow_input_required=True, **more)
        except MCPError as error:
            return Reply(error=str(error))
        if isinstance(result, mcp_types.InputRequiredResult):
            return Reply(asks=str(result.input_requests), handle=(arguments, result))
        return self._read(result)

    def _read(self, result):
        return Reply(error=result.model_dump_json()) if result.is_error else Reply(result.content[0].text)


class AGUI(Driver):
    modes = ("streamed",)

    async def open(self):
        self.chat = Chat(self.fixture("bridge"), f"{self.url}/agui/{self.target}", KEYS[self.who], self.thread)

    async def say(self, text, on_text=None):
        self._last = (self.chat.messages, text, on_text, a2a.fresh())
        return await self.again()

    async def again(self):
        before, text, on_text, run_id = self._last
        self.chat.messages = [*before, {"id": run_id, "role": "user", "content": text}]
        reply = self._read(await asyncio.to_thread(self.chat.run, on_text, runId=run_id))
        if reply.error:
            self.chat.messages = before  # As a page that puts the text back in its box.
        return reply

    async def approve(self, asked, yes):
        return await self.answer(asked, {"approved": yes})

    async def answer(self, asked, value):
        return self._read(await asyncio.to_thread(self.chat.resume, asked.handle, value))

    async def begin(self, text):
        self._before = [*self.chat.messages]
        self._running = asyncio.create_task(asyncio.to_thread(self.chat.say, text))

    async def cancel(self):
        self.chat.abort()
        await self._running
        self.chat.messages = self._before

    def _read(self, run):
        if run.last["type"] == "RUN_ERROR":
            return Reply(error=str(run.last))
        return Reply(run.text, *((str(run.interrupts[0]), run.interrupts[0]) if run.interrupts else ()))


class Telegram(Driver):
    modes = ("background",)
    streams_aside = True

    async def open(self):
        self.chat = self.fixture("telegram").chat(f"{self.url}/telegram/{self.target}")

    @property
    def caller_id(self):
        return f"telegram:{self.chat.user}"

    async def say(self, text, on_text=None):
        self._update = await asyncio.to_thread(self.chat.send, text)
        if on_text:
            drafts = await asyncio.to_thread(
                wait_until, lambda: self.chat.telegram.called("sendMessageDraft", self.chat.id), "a draft"
            )
            on_text(drafts[0]["text"])
        return await self._read()

    async def again(self):
        """The chat still ends in the first reply. If a second one came, the next message would get it as its own."""
        await asyncio.to_thread(self.chat.deliver, self._update)
        return Reply(self.chat.messages[-1].text)

    async def approve(self, asked, yes):
        alert = await asyncio.to_thread(self.chat.press, asked.handle, "Approve" if yes else "Decline")
        return Reply(error=alert) if alert else await self._read()

    async def answer(self, asked, value):
        return await self.say(json.dumps(value))

    async def _read(self):
        sent = await asyncio.to_thread(self.chat.reply)
        if any(style == "pre" for style, _ in sent.styled):
            return Reply(asks=sent.text, handle=sent)
        return Reply(error=sent.text) if "/new" in sent.text or sent.text.startswith("Sorry") else Reply(sent.text)


DRIVERS = {"responses": Responses, "chat": ChatCompletions, "a2a": A2A, "mcp": MCP, "agui": AGUI, "telegram": Telegram}


@contextlib.asynccontextmanager
async def driving(protocol, url, fixture, thread=None, mode=None):
    """Yields `await talk(target, who)`, which starts a conversation. All of them give their thread the same name."""
    thread = thread or a2a.fresh()
    async with contextlib.AsyncExitStack() as stack:

        async def talk(target="support", who="alice"):
            driver = DRIVERS[protocol](url, target, thread, who, stack, fixture, mode or DRIVERS[protocol].modes[0])
            await driver.open()
            return driver

        yield talk
