// Two chats through the manual's route. `Chat` is what `useChat` wraps for React.
import { Chat } from "@ai-sdk/react";
import { DefaultChatTransport, lastAssistantMessageIsCompleteWithApprovalResponses } from "ai";
import { POST } from "./route.mjs";

const transport = new DefaultChatTransport({ fetch: (url, init) => POST(new Request("http://localhost/api/chat", init)) });
let finished;
const options = {
  transport,
  sendAutomaticallyWhen: lastAssistantMessageIsCompleteWithApprovalResponses,
  onFinish: () => finished?.(),
  onError: (error) => console.log(`error: ${error.message}`),
};
const print = (chat) => console.log(chat.lastMessage.parts.findLast((part) => part.type === "text").text);
const [one, two] = [new Chat(options), new Chat(options)];

for (const [chat, text] of [[one, "tea"], [two, "coffee"], [one, "milk"]]) {
  await chat.sendMessage({ text });
  print(chat);
}
for (const order of ["A1", "B2"]) {
  await one.sendMessage({ text: `/call refund {"order": "${order}"}` });
  const { approval } = one.lastMessage.parts.find((part) => part.state === "approval-requested");
  await new Promise((resolve) => {
    finished = resolve;
    one.addToolApprovalResponse({ id: approval.id, approved: order === "A1" });
  });
  print(one);
}
const reloaded = new Chat({ ...options, id: one.id });
await reloaded.sendMessage({ text: "thanks" });
print(reloaded);
