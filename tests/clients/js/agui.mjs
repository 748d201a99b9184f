import { randomUUID } from "node:crypto";

export default async function ({ require, target, thread, nextUrl, say, picture, chat, signal, seen }) {
  const { HttpAgent } = require("@ag-ui/client");
  const agent = (chat.agent ??= new HttpAgent({ url: "", threadId: thread }));
  const image = { type: "image", source: { type: "data", value: picture.toString("base64"), mimeType: "image/png" } };
  const content = say.picture ? [{ type: "text", text: say.text }, image] : say.text;
  const tools = say.tool ? [{ name: "locate", description: "Where the user is.", parameters: { type: "object" } }] : [];
  agent.addMessage({ id: randomUUID(), role: "user", content });
  signal.onabort = () => agent.abortRun();
  for (let resume = [], calls = [], goesOn = true; goesOn; goesOn = resume.length + calls.length > 0) {
    agent.url = `${nextUrl()}/agui/${target}`;
    await agent.runAgent(
      { tools, resume },
      {
        onCustomEvent: ({ event }) => void seen.links.push(event.value.url),
        onRunFinishedEvent: ({ event }) => void (calls = event.outcome.pendingToolCallIds ?? []),
      },
    );
    for (const toolCallId of calls) agent.addMessage({ id: randomUUID(), role: "tool", toolCallId, content: "Oslo" });
    seen.asked.push(...agent.pendingInterrupts.map((interrupt) => JSON.stringify(interrupt)));
    resume = agent.pendingInterrupts.map(({ id }) => ({ interruptId: id, status: "resolved", payload: say.answer }));
  }
  seen.text = agent.messages.at(-1).content;
}
