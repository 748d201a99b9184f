// Code that calls a thread over each protocol. It names the token's variable, and never holds the token.

import { base, caller, credentials, randomId, userHeader } from "./api.js";
import { textOf } from "./items.js";
import { example } from "./schema.js";

const TOKEN = "AGENT_TOKEN";

/** Each has a `label`, a `language`, its `code`, and perhaps a `note`. */
export function snippets({ target, handle, transcript, messages }) {
  const { name, inputSchema, protocols } = target;
  const said = messages.map(({ role, content }) => ({ role, content: textOf(content) })).filter((each) => each.content);
  // An input that the workflow has taken before is sure to meet rules that its schema does not show.
  const taken = said.findLast(({ role }) => role === "user")?.content;
  const asked = transcript.pending[0]?.schema;
  const call = {
    name,
    thread: handle ?? undefined,
    text: inputSchema ? (taken ?? JSON.stringify(example(inputSchema))) : "Hello",
    answer: asked && JSON.stringify(example(asked)),
    earlier: inputSchema ? [] : said,
  };
  const signIn = credentials.token ? `Set ${TOKEN} to your key or token first.` : "";
  const paused = transcript.pending.length ? "This thread is paused, and a message answers or declines that." : "";
  return WRITERS.filter(({ protocol }) => protocols.includes(protocol)).map(({ label, language, write, note }) => ({
    label,
    language: language ?? "shell",
    code: write(call),
    note: [signIn, paused, note].filter(Boolean).join(" "),
  }));
}

const WRITERS = [
  {
    protocol: "responses",
    label: "Responses",
    write: ({ name, thread, text }) => curl("/v1/responses", { model: name, conversation: thread, input: text }),
  },
  {
    protocol: "chat",
    label: "Chat Completions",
    note: "Chat Completions has no threads: each request holds the transcript, here the text of the turns shown.",
    write: ({ name, text, earlier }) =>
      curl("/v1/chat/completions", { model: name, messages: [...earlier, { role: "user", content: text }] }),
  },
  {
    protocol: "a2a",
    label: "A2A",
    note: "Give each message a new messageId. A repeat returns the first answer.",
    write({ name, thread, text }) {
      const message = { messageId: randomId(), contextId: thread, role: "ROLE_USER", parts: [{ text }] };
      return curl(`/a2a/${encodeURIComponent(name)}`, rpc("SendMessage", { message }), ["A2A-Version: 1.0"]);
    },
  },
  {
    protocol: "mcp",
    label: "MCP",
    note: `An MCP client needs only the address: ${base}/mcp`,
    write({ name, thread, text, answer }) {
      // Over MCP, a message to a workflow that waits is its answer.
      const body = rpc("tools/call", { name, arguments: { message: answer ?? text, thread_id: thread } });
      return curl("/mcp", body, ["Accept: application/json, text/event-stream"]);
    },
  },
  {
    protocol: "agui",
    label: "AG-UI",
    note: "Give each run a new runId, and each message a new id. The thread keeps its earlier turns.",
    write({ name, thread, text }) {
      const messages = [{ id: randomId(), role: "user", content: text }];
      return curl(`/agui/${encodeURIComponent(name)}`, { threadId: thread ?? randomId(), runId: randomId(), messages });
    },
  },
  {
    protocol: "responses",
    label: "Python",
    language: "python",
    note: `This needs no package. For OpenAI's SDK, the base_url is ${base}/v1`,
    write: python,
  },
  { protocol: "responses", label: "Terminal", note: "The command comes with agentfn's package.", write: terminal },
];

const rpc = (method, params) => ({ jsonrpc: "2.0", id: 1, method, params });

/** One word of a POSIX shell. */
const quoted = (text) => (/^[\w./:-]+$/.test(text) ? text : `'${text.replaceAll("'", "'\\''")}'`);

function curl(route, body, more = []) {
  const user = credentials.user ? [`${userHeader}: ${credentials.user}`] : [];
  const headers = ["Content-Type: application/json", ...more, ...user].map(quoted);
  if (credentials.token) headers.unshift(`"Authorization: Bearer $${TOKEN}"`);
  const data = quoted(JSON.stringify(body, null, 2).replaceAll("\n", "\n  "));
  return [`curl ${quoted(base + route)}`, ...headers.map((header) => `-H ${header}`), `-d ${data}`].join(" \\\n  ");
}

function python({ name, thread, text }) {
  const string = JSON.stringify; // A JSON string is a Python string too.
  const { token, user } = credentials;
  const lines = [
    "import json",
    token && "import os",
    "from urllib.request import Request, urlopen\n",
    "body = {",
    `    "model": ${string(name)},`,
    thread && `    "conversation": ${string(thread)},`,
    `    "input": ${string(text)},`,
    "}",
    "headers = {",
    '    "Content-Type": "application/json",',
    token && `    "Authorization": "Bearer " + os.environ["${TOKEN}"],`,
    user && `    ${string(userHeader)}: ${string(user)}.encode(),`,
    "}",
    `with urlopen(Request(${string(`${base}/v1/responses`)}, json.dumps(body).encode(), headers)) as response:`,
    '    for item in json.load(response)["output"]:',
    '        if item["type"] == "message":',
    '            print(*(part.get("text") or part for part in item["content"]))',
    '        elif "arguments" in item:  # A tool call, or what the turn asks of you.',
    '            print(item["type"], item["name"], item["arguments"])',
  ];
  return lines.filter(Boolean).join("\n");
}

function terminal({ name, thread }) {
  const { user } = credentials;
  const header = user && userHeader !== "X-Agentfn-User" && userHeader;
  const options = Object.entries({ url: base, thread, user, "user-header": header }).filter(([, value]) => value);
  const command = `${quoted(caller.command ?? "agentfn")} chat ${quoted(name)}`;
  return [command, ...options.map(([flag, value]) => `--${flag}=${quoted(value)}`)].join(" \\\n  ");
}
