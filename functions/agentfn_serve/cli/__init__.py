"""The `agentfn` command. Each subcommand is a module with `add_arguments(parser)` and `run(arguments)`."""

import argparse
import sys
from collections.abc import Sequence
from importlib import import_module

from agentfn_serve.process import starting

COMMANDS = {
    "serve": "Serve the app's agents and workflows, and run their background turns.",
    "chat": "Talk to an agent or workflow in the terminal.",
    "worker": "Run background turns and the timer, and serve nothing.",
    "init": "Write a project that is ready to deploy.",
    "doctor": "Check the settings, the store, the queue, the issuers, the model and every target; or a deployment.",
    "export": "Write all that one owner has stored, as JSON lines.",
    "erase": "Delete all that one owner has stored.",
    "usage": "Write what every owner has used, as CSV.",
    "rekey": "Encrypt every stored row with the newest key, so that older keys can go.",
    "telegram": "Register the Telegram webhook.",
}


def main(argv: Sequence[str] | None = None) -> int:
    argv = sys.argv[1:] if argv is None else argv
    parser = argparse.ArgumentParser(
        prog="agentfn", description="Serves Microsoft Agent Framework agents and workflows."
    )
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name, summary in COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary)
        if argv and argv[0] == name:  # Only the command that runs is imported.
            with starting():
                module = import_module(f"agentfn_serve.cli.{name}")
            module.add_arguments(command)
            command.set_defaults(run=module.run)
    if not argv:
        parser.print_help(sys.stderr)
        return 2
    arguments = parser.parse_args(argv)

    from agentfn import AgentfnError, SetupError

    try:
        return arguments.run(arguments) or 0
    except (SetupError, AgentfnError) as error:
        print(f"agentfn: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
