"""The sample app, and targets for what it does not show."""

import enum
import os
from dataclasses import dataclass, field
from typing import Annotated, Never

import msgspec
from agent_framework import (
    Agent,
    Content,
    Executor,
    Message,
    WorkflowBuilder,
    WorkflowContext,
    executor,
    handler,
    response_handler,
)

from agent_app import host, support
from agentfn import model_client

PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAAAAAA6fptVAAAACklEQVR4nGNgAAAAAgABSK+kcQAAAABJRU5ErkJggg=="


class Speed(enum.Enum):
    STANDARD = "standard"
    EXPRESS = "express"


@dataclass
class Address:
    city: str


@dataclass
class Order:
    item: str
    count: int
    speed: Speed
    ship_to: Address
    tags: list[str] = field(default_factory=list)
    note: str | None = None


def order():
    @executor(id="place")
    async def place(order: Order, ctx: WorkflowContext[Never, str]) -> None:
        await ctx.yield_output(f"`{msgspec.json.encode(order).decode()}`")

    return WorkflowBuilder(start_executor=place, output_from=[place]).build()


@dataclass
class Booking:
    guests: Annotated[int, msgspec.Meta(gt=1, le=8)]
    code: Annotated[str, msgspec.Meta(min_length=6)]
    greeting: str = "Welcome"
    nights: int | None = 2
    speed: Speed | None = Speed.EXPRESS


@dataclass
class Price:
    euros: int


class Book(Executor):
    @handler
    async def ask(self, booking: Booking, ctx: WorkflowContext) -> None:
        await ctx.request_info(msgspec.json.encode(booking).decode(), Price)

    @response_handler
    async def price(self, booking: str, price: Price, ctx: WorkflowContext[Never, str]) -> None:
        if price.euros < 0:
            raise ValueError("A price cannot be negative.")
        await ctx.yield_output(f"Booked for {price.euros}")


def mirror():
    """Answers with its input, and with files if that is "files"."""

    @executor(id="repeat")
    async def repeat(text: str, ctx: WorkflowContext[Never, Message]) -> None:
        files = [
            Content.from_uri(f"data:image/png;base64,{PIXEL}", name="dot.png"),
            Content.from_uri("https://files.invalid/far.png", media_type="image/png", name="far.png"),
            Content.from_data(b"<b>page</b>", "text/html", name="page.html"),
        ]
        await ctx.yield_output(Message("assistant", files if text == "files" else [text]))

    return WorkflowBuilder(start_executor=repeat, output_from=[repeat]).build()


def thinker():
    """On the model's Responses API, which is the one that shows reasoning."""
    endpoint = os.environ["OPENAI_BASE_URL"].removesuffix("/v1")
    azure = {"AZURE_OPENAI_ENDPOINT": endpoint, "AZURE_OPENAI_MODEL": "test-model", "AZURE_OPENAI_API_KEY": "key"}
    return Agent(client=model_client(azure))


host.add_agent("thinker", thinker)
host.add_workflow("order", order, types=[Order, Address, Speed], description="Places an order.")
host.add_workflow("book", lambda: WorkflowBuilder(start_executor=Book("book")).build(), types=[Booking, Price, Speed])
host.add_workflow("mirror", mirror)
host.add_agent("forgetful", support, store=False)
host.add_agent("chat-only", support, protocols=["chat"])
host.add_agent("mcp-only", support, protocols=["mcp"])
