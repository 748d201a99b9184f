import { randomUUID } from "node:crypto";

export default async function ({ require, target, thread, nextUrl, say, picture, signal, seen }) {
  const { Role, TaskState } = require("@a2a-js/sdk");
  const { ClientFactory } = require("@a2a-js/sdk/client");
  const file = say.picture ? [{ content: { $case: "raw", value: picture }, mediaType: "image/png" }] : [];
  let parts = [{ content: { $case: "text", value: say.text } }, ...file];
  let taskId = "";
  while (parts.length) {
    const client = await new ClientFactory().createFromUrl(`${nextUrl()}/a2a/${target}/`);
    const message = { messageId: randomUUID(), contextId: thread, taskId, role: Role.ROLE_USER, parts };
    parts = [];
    for await (const { payload } of client.sendMessageStream({ message }, { signal })) {
      const { id, artifact, append, status } = payload.value;
      if (payload.$case === "task") taskId = id;
      if (artifact?.name === "answer") {
        seen.text = (append ? seen.text : "") + artifact.parts.map((part) => part.content.value).join("");
        seen.links.push(...(artifact.metadata?.citations ?? []).map((source) => source.url));
      } else if (artifact) {
        seen.links.push(...artifact.parts.map((part) => `data:${part.mediaType};base64,${part.content.value.toString("base64")}`));
      } else if (payload.$case === "statusUpdate" && status.state === TaskState.TASK_STATE_INPUT_REQUIRED) {
        seen.asked.push(status.message.parts[0].content.value);
        parts = [{ content: { $case: "data", value: say.answer } }];
      }
    }
  }
}
