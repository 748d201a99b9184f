// Runs one client's driver for the tests: a JSON command a line in, and what the client saw out.
import { createRequire } from "node:module";
import { createInterface } from "node:readline";

const [name, packages] = process.argv.slice(2);
const { default: drive } = await import(`./${name}.mjs`);
const require = createRequire(`${packages}/`);
const chats = new Map();
let stopping;

async function answer({ target, thread, urls, say }) {
  if (!chats.has(thread)) chats.set(thread, {});
  stopping = new AbortController();
  const nextUrl = () => urls.reverse().at(-1);
  const picture = Buffer.from("picture");
  const seen = { text: "", asked: [], links: [] };
  await drive({ require, target, thread, nextUrl, say, picture, chat: chats.get(thread), signal: stopping.signal, seen });
  return seen;
}

for await (const line of createInterface({ input: process.stdin })) {
  const command = JSON.parse(line);
  if (command.stop) stopping.abort();
  else
    answer(command)
      .catch((error) => ({ error: `${error.stack ?? error} ${error.responseBody ?? ""}` }))
      .then((seen) => process.stdout.write(`${JSON.stringify(seen)}\n`));
}
