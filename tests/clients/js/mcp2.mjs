import assert from "node:assert";
import { capabilities, info, person, show, twoInstances } from "./mcp.mjs";

export default async function (job) {
  const { require, target, thread, say, signal, seen } = job;
  const { Client, StreamableHTTPClientTransport } = require("@modelcontextprotocol/client");
  const client = new Client(info, { capabilities, versionNegotiation: { mode: "auto" } });
  client.setRequestHandler("elicitation/create", person(job));
  await client.connect(new StreamableHTTPClientTransport(...twoInstances(job)));
  assert.equal(client.getNegotiatedProtocolVersion(), "2026-07-28");
  await client.listTools(); // So that the result is checked against the tool's output schema.
  show(await client.callTool({ name: target, arguments: { message: say.text, thread_id: thread } }, { signal }), seen);
  await client.close();
}
