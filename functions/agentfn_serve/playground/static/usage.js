// The page that shows the caller's usage: each limit as a meter, and tokens by day as a chart.

import { call, path } from "./api.js";
import { el } from "./dom.js";

const DAYS = 30;
const LIMITS = {
  turns_per_minute: "Turns in the last minute",
  concurrent: "Turns running now",
  tokens_per_day: "Tokens today",
  tokens_per_month: "Tokens this month",
};

const count = (number) => number.toLocaleString("en");

export async function usagePage() {
  const dayAt = (_, index) => new Date(Date.now() - (DAYS - 1 - index) * 86_400_000).toISOString().slice(0, 10);
  const days = Array.from({ length: DAYS }, dayAt);
  const [limits, rows] = await Promise.all([call("/v1/usage/limits"), readRows(days[0])]);
  return [limits.data.length > 0 && el("section.card", {}, limits.data.map(meter)), chart(days, rows)];
}

async function readRows(from) {
  const rows = [];
  for (let after = ""; after !== null;) {
    const page = await call(path`/v1/usage?from=${from}&after=${after}`);
    rows.push(...page.data);
    after = page.next;
  }
  return rows;
}

function meter({ name, per, limit, used }) {
  const label = `${LIMITS[name] ?? name}${per === "owner" ? ", all users" : ""}`;
  const bar = el("meter", { max: limit || 1, value: limit ? used : 1, high: limit * 0.8, optimum: 0 });
  return el("label.budget", {}, el("span", {}, label), el("small", {}, `${count(used)} of ${count(limit)}`), bar);
}

function chart(days, rows) {
  const totals = new Map(days.map((day) => [day, 0]));
  for (const { date, input_tokens, output_tokens } of rows)
    if (totals.has(date)) totals.set(date, totals.get(date) + input_tokens + output_tokens);
  const most = Math.max(...totals.values());
  function bar([day, tokens]) {
    const label = `${day}: ${count(tokens)} tokens`;
    const element = el("span", tokens ? { role: "img", "aria-label": label, title: label } : {});
    element.style.height = `${most && (100 * tokens) / most}%`;
    return element;
  }
  const turns = rows.reduce((sum, row) => sum + row.turns, 0);
  const summary = `${count(turns)} ${turns === 1 ? "turn" : "turns"} · ${count(most)} tokens on the busiest day`;
  return el(
    "section.card",
    {},
    el("header", {}, el("span", {}, "Tokens by day (UTC)"), el("small", {}, summary)),
    el("div.chart", {}, [...totals].map(bar)),
    el("div.axis", {}, el("small", {}, days[0]), el("small", {}, days.at(-1))),
  );
}
