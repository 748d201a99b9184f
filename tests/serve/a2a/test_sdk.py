"""What the SDK must not do here. These fail when the insides that `sdk.py` leans on move."""

from tests.support.docs import examples, run_example

PROBE = """
import asyncio, io, logging, sys
import httpx
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import ConsoleSpanExporter, SimpleSpanProcessor

told = io.StringIO()
logging.basicConfig(level=logging.DEBUG, stream=told)
trace.set_tracer_provider(provider := TracerProvider())
provider.add_span_processor(SimpleSpanProcessor(ConsoleSpanExporter(out=told)))

from agent_app import host
from agentfn_serve import asgi_app

async def main():
    transport, key = httpx.ASGITransport(asgi_app(host)), {"Authorization": "Bearer " + "k" * 32}
    async with httpx.AsyncClient(transport=transport, base_url="http://app/a2a", headers=key) as http:
        for parts in ([{"text": "SECRET"}], "SECRET", [{"text": ["SECRET"]}]):
            for version, method, path in [("1.0", "SendStreamingMessage", ""), ("0.3", "message/stream", "/v1")]:
                params = {"message": {"messageId": version, "role": "user", "parts": parts, "content": parts}}
                body = {"jsonrpc": "2.0", "id": "SECRET", "method": method, "params": params}
                await http.post("/support", json=body, headers={"A2A-Version": version})
                for verb in ("send", "stream"):
                    await http.post(f"/support{path}/message:{verb}", json=params, headers={"A2A-Version": version})
    await host.close()

asyncio.run(main())
assert "invoke_agent" in told.getvalue()
assert "SECRET" not in told.getvalue(), told.getvalue()
assert '"name": "a2a.' not in told.getvalue()
print(*{"mcp", "mcp_types", "ag_ui", "agentfn_serve.responses", "agentfn_serve.telegram"} & set(sys.modules))
"""


def test_it_logs_and_traces_no_content_and_imports_no_other_library():
    assert run_example(PROBE, env={"AGENTFN_API_KEYS": "alice=" + "k" * 32}).strip() == ""


def test_the_manuals_example_runs(serve):
    (example,) = examples("a2a.md")
    assert "refunded A123" in run_example(example, serve().url)
