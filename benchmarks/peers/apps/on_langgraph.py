"""The agent on LangGraph's development server, which keeps its threads in memory and saves them to files."""

import os

from langchain.agents import create_agent
from langchain_openai import ChatOpenAI

model = ChatOpenAI(model="model", use_responses_api=os.environ["BENCH_API"] == "responses")
graph = create_agent(model, system_prompt="Answer briefly.")
