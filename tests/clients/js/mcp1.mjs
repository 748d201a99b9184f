import { capabilities, info, person, show, twoInstances } from "./mcp.mjs";

export default async function (job) {
  const { require, target, thread, say, signal, seen } = job;
  const { Client } = require("@modelcontextprotocol/sdk/client/index.js");
  const { StreamableHTTPClientTransport } = require("@modelcontextprotocol/sdk/client/streamableHttp.js");
  const { ElicitRequestSchema } = require("@modelcontextprotocol/sdk/types.js");
  const client = new Client(info, { capabilities });
  client.setRequestHandler(ElicitRequestSchema, person(job));
  await client.connect(new StreamableHTTPClientTransport(...twoInstances(job)));
  await client.listTools(); // So that the result is checked against the tool's output schema.
  const call = { name: target, arguments: { message: say.text, thread_id: thread } };
  // After an abort the client stays connected, so only its notice can stop the turn.
  show(await client.callTool(call, undefined, { signal }), seen);
  await client.close();
}
