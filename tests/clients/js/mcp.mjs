// What the two versions of the MCP SDK have in common.
export const info = { name: "tests", version: "1" };
export const capabilities = { elicitation: { form: {} } };

export function person({ say, seen }) {
  return async ({ params }) => {
    seen.asked.push(params.message);
    const { approved, ...rest } = say.answer;
    return { action: "accept", content: approved === undefined ? rest : { approve: approved, ...rest } };
  };
}

// A call goes to one instance, and all else to the other: the handshake, a form's answer, and a notice to cancel.
export function twoInstances({ nextUrl }) {
  const [calls, others] = [nextUrl(), nextUrl()];
  const route = (url, init) => fetch(`${String(init?.body).includes('"tools/call"') ? calls : others}/mcp`, init);
  return [new URL(`${calls}/mcp`), { fetch: route }];
}

export function show(result, seen) {
  seen.text = result.content[0].text;
  const images = result.content.filter((block) => block.type === "image");
  seen.links.push(...images.map((image) => `data:${image.mimeType};base64,${image.data}`));
  seen.links.push(...(result.structuredContent.citations ?? []).map((source) => source.url));
}
