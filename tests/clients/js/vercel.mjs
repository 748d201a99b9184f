// `Chat` is what `useChat` wraps for React. The route is the SDK's usual one, which sends the whole transcript.
export default async function ({ require, target, nextUrl, say, picture, chat, signal, seen }) {
  const ai = require("ai");
  const { Chat } = require("@ai-sdk/react");
  const { createOpenAI } = require("@ai-sdk/openai");
  const inputSchema = ai.jsonSchema({ type: "object", properties: {} });
  const tools = say.tool ? { locate: ai.tool({ inputSchema, execute: async () => "Oslo" }) } : {};
  if (target === "review") {
    const execute = async (request) => (seen.asked.push(JSON.stringify(request)), say.answer);
    tools.request_input = ai.tool({ inputSchema, execute });
  }

  async function route(url, request) {
    const model = createOpenAI({ baseURL: `${nextUrl()}/v1`, apiKey: "none" })(target);
    const messages = await ai.convertToModelMessages(JSON.parse(request.body).messages);
    const result = ai.streamText({ model, messages, tools, stopWhen: ai.stepCountIs(3), abortSignal: request.signal });
    return result.toUIMessageStreamResponse({ sendSources: true, onError: String });
  }

  const page = new Chat({ messages: chat.messages, transport: new ai.DefaultChatTransport({ fetch: route }) });
  signal.onabort = () => page.stop();
  const url = `data:image/png;base64,${picture.toString("base64")}`;
  await page.sendMessage({ text: say.text, files: say.picture ? [{ type: "file", mediaType: "image/png", url }] : [] });
  for (const part of page.lastMessage.parts.filter((each) => each.state === "approval-requested")) {
    seen.asked.push(JSON.stringify(part));
    await page.addToolApprovalResponse({ id: part.approval.id, ...say.answer });
    await page.sendMessage();
  }
  if (page.error) throw page.error;
  chat.messages = page.messages;
  const { parts } = page.lastMessage;
  seen.text = parts.findLast((part) => part.type === "text").text;
  seen.links = parts.filter((part) => part.type === "source-url").map((part) => part.url);
}
