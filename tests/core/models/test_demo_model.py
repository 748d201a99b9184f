import datetime
import json
from typing import Literal

import jsonschema
import pytest
from agent_framework import Agent, Content, Message, chat_middleware, tool
from pydantic import BaseModel, Field

from agentfn import model_client
from agentfn.models.demo import NOTICE


def demo(**arguments):
    return Agent(client=model_client({}), **arguments)


@tool
def get_weather(city: str) -> str:
    return f"sunny in {city}"


@tool
def book_seats(seats: int, city: str, note: str = "none") -> str:
    return f"{seats + 0} for {city}, {note}"


@tool(approval_mode="always_require")
def refund(order: str) -> str:
    return f"refunded {order}"


async def test_it_says_what_it_is_streams_and_repeats_the_thread():
    agent = demo()
    session = agent.create_session()
    await agent.run("I like tea", session=session)
    picture = Content.from_data(b"x", "image/png")
    stream = agent.run(Message("user", ["Look", picture]), session=session, stream=True)
    pieces = [update.text async for update in stream]
    assert len(pieces) > 10
    assert "".join(pieces) == f'{NOTICE} So far you have told me: "I like tea", "Look [image/png]"'
    usage = (await stream.get_final_response()).usage_details
    assert usage["total_token_count"] == usage["input_token_count"] + usage["output_token_count"] > 0


async def test_its_answer_is_bounded_on_a_long_thread():
    text = (await demo().run([Message("user", [f"{number} {'x' * 5000}"]) for number in range(1000)])).text
    assert len(text) < 2500
    assert '"999 ' in text


@pytest.mark.parametrize(
    ("text", "choice", "ending"),
    [
        ("Weather New York?", "auto", "sunny in New York"),
        ("book seats 3 New York", "auto", "3 for New York, none"),
        ('book_seats {"note": "aisle", "city": "Oslo", "seats": 2}', "auto", "2 for Oslo, aisle"),
        ("Paris", {"mode": "required", "required_function_name": "get_weather"}, "sunny in Paris"),
        ("weather Paris", "none", '"weather Paris"'),
        ("weatherproof", "auto", '"weatherproof"'),
    ],
)
async def test_it_calls_the_tool_that_is_named_and_reports_the_result(text, choice, ending):
    response = await demo(tools=[book_seats, get_weather]).run(text, options={"tool_choice": choice})
    assert response.text.endswith(ending)


async def test_an_approved_tool_is_called_once():
    agent = demo(tools=[refund])
    session = agent.create_session()
    [request] = (await agent.run("refund A123", session=session)).user_input_requests
    done = await agent.run(Message("user", [request.to_function_approval_response(True)]), session=session)
    assert (done.text, done.user_input_requests) == (f"{NOTICE} The tool answered: refunded A123", [])
    assert (await agent.run("thanks", session=session)).text.endswith('"refund A123", "thanks"')


async def test_it_runs_chat_middleware():
    seen = []

    @chat_middleware
    async def watch(context, call_next):
        seen.append(context.messages[-1].text)
        await call_next()

    await demo(middleware=[watch]).run("hi")
    assert seen == ["hi"]


class Review(BaseModel):
    verdict: Literal["good", "bad"]
    stars: int = Field(gt=1, le=5)
    share: float = Field(gt=0, lt=1)
    title: str = Field(min_length=8, max_length=9)
    tags: list[str] = Field(min_length=2)
    span: tuple[int, bool]
    day: datetime.date
    replies: list["Review"]
    parent: "Review | None"


async def test_it_answers_json_that_fits():
    assert (await demo().run("bad 99", options={"response_format": Review})).value.stars == 5
    schema = Review.model_json_schema()
    for form in (schema, {"type": "json_schema", "json_schema": {"name": "review", "schema": schema}}):
        jsonschema.validate(json.loads((await demo().run("hi", options={"response_format": form})).text), schema)
    assert (await demo().run("hi", options={"response_format": {"type": "json_object"}})).value == {"text": "hi"}


@pytest.mark.parametrize(
    "schema",
    [{"$ref": "#"}, {"type": "array", "minItems": 10**9, "items": {"$ref": "#"}}, {"properties": {}, "required": 1}],
)
async def test_an_endless_or_broken_schema_gets_a_bounded_answer(schema):
    assert len((await demo().run("hi", options={"response_format": schema})).text) < 200_000
