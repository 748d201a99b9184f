"""The Python clients of OpenAI's two protocols."""

import json
import os
import re
import ssl
from typing import ClassVar

import agents
import httpx2
from agent_framework import Agent, AgentSession, Content, Message
from agent_framework.openai import OpenAIChatClient
from langchain_core.messages import HumanMessage, ToolMessage
from langchain_openai import ChatOpenAI
from openai import AsyncOpenAI

from tests.clients.driver import LOCATE, PICTURE, PICTURE_URL, Driver, Seen, locate

agents.set_tracing_disabled(True)
os.environ["LANGSMITH_TRACING_V2"] = "false"  # LangChain reads this before its other names for the setting.
_TLS = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
"""Spares each client the loading of certificates, which loopback never needs."""


def _openai(url):
    return AsyncOpenAI(base_url=f"{url}/v1", api_key="none", max_retries=0, http_client=httpx2.AsyncClient(verify=_TLS))


def _user_item(say):
    picture = [{"type": "input_image", "image_url": PICTURE_URL, "detail": "auto"}] * say.picture
    return {"role": "user", "content": [{"type": "input_text", "text": say.text}, *picture]}


def _approval(request_id, answer):
    fields = {"approval_request_id": request_id, "approve": answer["approved"], "reason": answer.get("reason")}
    return {"type": "mcp_approval_response", **fields}


def _links(items):
    contents = (content for item in items if item.type == "message" for content in item.content)
    return [annotation.url for content in contents for annotation in content.annotations]


class Responses(Driver):
    name = "OpenAI SDK, Responses"
    previous = None

    async def say(self, say):
        seen, input = Seen(), [_user_item(say)]
        while input:
            arguments = {"previous_response_id": self.previous, "tools": [{"type": "function", **LOCATE}] * say.tool}
            async with (
                _openai(self.next_url()) as client,
                client.responses.stream(model=self.target, input=input, **arguments) as stream,
            ):
                response = await stream.get_final_response()
            self.previous, seen.text, seen.links, input = response.id, response.output_text, _links(response.output), []
            for item in response.output:
                if item.type == "mcp_approval_request":
                    seen.asked.append(item.name + item.arguments)
                    input.append(_approval(item.id, say.answer))
                elif item.type == "function_call":
                    seen.asked += [item.arguments] * (item.name != "locate")
                    output = locate() if item.name == "locate" else json.dumps(say.answer)
                    input.append({"type": "function_call_output", "call_id": item.call_id, "output": output})
        return seen


class ChatCompletions(Driver):
    name = "OpenAI SDK, Chat Completions"
    messages = ()

    async def say(self, say):
        picture = [{"type": "image_url", "image_url": {"url": PICTURE_URL}}] * say.picture
        messages = [*self.messages, {"role": "user", "content": [{"type": "text", "text": say.text}, *picture]}]
        seen, tools = Seen(), [{"type": "function", "function": LOCATE}] * say.tool
        while messages[-1]["role"] != "assistant":
            async with _openai(self.next_url()) as client:
                completion = await client.chat.completions.create(model=self.target, messages=messages, tools=tools)
            reply = completion.choices[0].message
            messages.append(reply.model_dump())
            for call in reply.tool_calls or ():
                seen.asked += [call.function.arguments] * (call.function.name != "locate")
                output = locate() if call.function.name == "locate" else json.dumps(say.answer)
                messages.append({"role": "tool", "tool_call_id": call.id, "content": output})
        self.messages, seen.text = messages, reply.content
        seen.links = [each.url_citation.url for each in reply.annotations or ()] + re.findall(r"]\((.*?)\)", seen.text)
        return seen


class AgentsSdk(Driver):
    name = "OpenAI Agents SDK"
    items = ()

    async def say(self, say):
        seen = Seen()

        async def request_input(context, arguments):
            seen.asked.append(arguments)
            return json.dumps(say.answer)

        server = agents.HostedMCPTool({"type": "mcp", "server_label": self.target, "server_url": "http://localhost"})
        tools = [server, *[agents.function_tool(locate)] * say.tool]
        if self.target == "review":
            tools.append(agents.FunctionTool("request_input", "Ask a person.", {}, request_input))
        async with _openai(self.next_url()) as client:
            agent = agents.Agent(name="user", tools=tools, model=agents.OpenAIResponsesModel(self.target, client))
            result = await agents.Runner.run(agent, [*self.items, _user_item(say)])
            while result.interruptions:
                state, client.base_url = result.to_state(), f"{self.next_url()}/v1"
                for request in result.interruptions:
                    seen.asked.append(request.name + request.arguments)
                    if say.answer["approved"]:
                        state.approve(request)
                    else:
                        state.reject(request, rejection_message=say.answer["reason"])
                result = await agents.Runner.run(agent, state)
        self.items, seen.text = result.to_input_list(), result.final_output
        seen.links = _links(result.raw_responses[-1].output)
        return seen


class LangChain(Driver):
    name = "LangChain"
    messages = ()

    async def say(self, say):
        picture = [{"type": "image", "url": PICTURE_URL}] * say.picture
        seen, new = Seen(), [HumanMessage([{"type": "text", "text": say.text}, *picture])]
        messages = list(self.messages)
        while new:
            async with httpx2.AsyncClient(verify=_TLS) as http:
                place = {"base_url": f"{self.next_url()}/v1", "api_key": "none", "http_async_client": http}
                model = ChatOpenAI(model=self.target, use_responses_api=True, streaming=True, **place)
                reply = await (model.bind_tools([locate]) if say.tool else model).ainvoke([*messages, *new])
            messages, new = [*messages, *new, reply], []
            for call in reply.tool_calls:
                seen.asked += [json.dumps(call["args"])] * (call["name"] != "locate")
                output = locate() if call["name"] == "locate" else json.dumps(say.answer)
                new.append(ToolMessage(output, tool_call_id=call["id"]))
            for block in reply.content:
                if block["type"] == "mcp_approval_request":
                    seen.asked.append(block["name"] + block["arguments"])
                    new.append(HumanMessage([_approval(block["id"], say.answer)]))
        self.messages, seen.text = messages, reply.text
        seen.links = [each["url"] for block in reply.content_blocks for each in block.get("annotations", ())]
        return seen


class FrameworkResponses(Driver):
    name = "Agent Framework, `OpenAIChatClient`"
    cannot: ClassVar = {"decline": "The client sends no reason with a refusal."}
    session = None

    async def say(self, say):
        seen, self.session = Seen(), self.session or AgentSession()

        def request_input(data: dict, response_schema: dict) -> str:
            seen.asked.append(json.dumps(data))
            return json.dumps(say.answer)

        tools = [locate] * say.tool + [request_input] * (self.target == "review")
        input = [Content.from_text(say.text), *[Content.from_data(PICTURE, "image/png")] * say.picture]
        while input:
            async with _openai(self.next_url()) as client:
                agent = Agent(OpenAIChatClient(model=self.target, async_client=client), tools=tools)
                response = await agent.run(Message("user", input), session=self.session)
            requests = response.user_input_requests
            seen.asked += [each.function_call.name + each.function_call.arguments for each in requests]
            input = [each.to_function_approval_response(say.answer["approved"]) for each in requests]
        contents = (content for message in response.messages for content in message.contents)
        seen.text, seen.links = (
            response.text,
            [each["url"] for content in contents for each in content.annotations or ()],
        )
        return seen
