// Drives @ag-ui/client for the tests: one JSON command a line in, and JSON reports out.
import { createRequire } from "node:module";
import { createInterface } from "node:readline";

const { HttpAgent } = createRequire(`${process.argv[2]}/`)("@ag-ui/client");
const agents = new Map();
const report = (value) => process.stdout.write(`${JSON.stringify(value)}\n`);
let wire, warnings;
console.warn = (...words) => warnings.push(words.join(" "));
console.error = () => {};

async function recordingFetch(url, init) {
  const response = await fetch(url, init);
  const decoder = new TextDecoder();
  const recorder = new TransformStream({
    transform(chunk, controller) {
      wire += decoder.decode(chunk, { stream: true });
      controller.enqueue(chunk);
    },
  });
  return response.ok ? new Response(response.body.pipeThrough(recorder), response) : response;
}

async function run({ name, url, headers, threadId, messages, state, parameters }) {
  if (!agents.has(name)) agents.set(name, new HttpAgent({ url, threadId, fetch: recordingFetch }));
  const agent = agents.get(name);
  Object.assign(agent, { url, headers });
  agent.setMessages(messages);
  agent.setState(state);
  [wire, warnings] = ["", []];
  const outcome = {};
  const subscriber = {
    onTextMessageContentEvent: ({ event }) => report({ delta: event.delta }),
    onToolCallEndEvent: () => report({ called: true }),
  };
  try {
    await agent.runAgent(parameters, subscriber);
  } catch (error) {
    Object.assign(outcome, { thrown: error.message, status: error.status, refusal: error.payload });
  }
  report({ ...outcome, wire, warnings, messages: agent.messages, state: agent.state });
}

for await (const line of createInterface({ input: process.stdin })) {
  const command = JSON.parse(line);
  if (command.abort) agents.get(command.name).abortRun();
  else run(command);
}
