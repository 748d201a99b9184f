"""The tables, and the benchmarks that fill each. A benchmark is an async generator from a `Rig` to `Result`s."""

from benchmarks.report import Section
from benchmarks.suites import (
    background,
    cost,
    features,
    inboxes,
    inputs,
    pauses,
    peers,
    places,
    protocols,
    schedules,
    start,
    streams,
    threads,
)

SECTIONS = {
    "peers": Section(
        ("", "agentfn"),
        {
            "start-up": peers.start_up,
            "chat-client": peers.chat_client,
            "responses-client": peers.responses_client,
            "crowd": peers.crowd,
        },
    ),
    "headline": Section(
        ("baseline", "agentfn"),
        {
            "cold-start": start.cold_start,
            "short-thread": threads.short_thread,
            "long-thread": threads.long_thread,
            "longest-thread": threads.longest_thread,
            "model-wait": threads.model_wait,
            "tokens": streams.tokens,
            "many-streams": streams.many_streams,
        },
    ),
    "protocols": Section(("Responses", "this protocol"), {"http": protocols.protocols, "telegram": protocols.telegram}),
    "framework": Section(
        ("framework alone", "agentfn"), {"stores": places.stores, "openai": places.openai}, ratios=False
    ),
    "clouds": Section(("`agentfn serve`", "in the runtime"), {"clouds": places.clouds}),
    "pauses": Section(("a plain turn", "this turn"), {"pauses": pauses.pauses}),
    "features": Section(("", "moto"), {"features": features.on_stores}),
    "all-on": Section(("all off", "all on"), {"all-on": features.on_protocols}),
    "inboxes": Section(("alone", "among 10,000"), {"inboxes": inboxes.inboxes}),
    "background": Section(("", "longest"), {"background": background.background}),
    "schedules": Section(("alone", "among 100,000"), {"schedules": schedules.schedules}),
    "large": Section(
        ("framework alone", "agentfn"),
        {"inputs": inputs.inputs, "cold-thread": inputs.cold_thread, "listing": inputs.listing},
        ratios=False,
    ),
    "cost": Section(("all warm", "all cold"), {"cost": cost.cost}, ratios=False),
}
BENCHMARKS = {name: run for section in SECTIONS.values() for name, run in section.benchmarks.items()}
