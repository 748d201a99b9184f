"""The agent on Agno's AgentOS, with its SQLite store."""

import os
import sys

import uvicorn
from agno.agent import Agent
from agno.db.sqlite import SqliteDb
from agno.models.openai import OpenAIChat, OpenAIResponses
from agno.os import AgentOS

agent = Agent(
    id="bench",
    model=OpenAIResponses(id="model", store=False)
    if os.environ["BENCH_API"] == "responses"
    else OpenAIChat(id="model"),
    instructions="Answer briefly.",
    db=SqliteDb(db_file="state.db"),
    add_history_to_context=True,
    num_history_runs=1_000_000,
    telemetry=False,
)
app = AgentOS(agents=[agent], telemetry=False).get_app()
uvicorn.run(app, host="127.0.0.1", port=int(sys.argv[1]), log_level="warning", access_log=False)
