"""`agentfn chat`. It speaks Responses, to a server or to the app in this process."""

import argparse
import asyncio
import os
import sys
from contextlib import ExitStack

import httpx2

from agentfn import SetupError
from agentfn_serve.cli.app import add_app_argument, load_host
from agentfn_serve.cli.chat_client import ChatError, Client, Item, Thread
from agentfn_serve.cli.chat_prompts import message, next_input
from agentfn_serve.cli.chat_screen import Screen, harmless
from agentfn_serve.cli.remote import TOKEN_VARIABLE, add_credential_arguments, as_user, base_url, bearer

_EPILOG = """\
Ctrl-C stops a turn, and Ctrl-D leaves. With piped input, each line is a message or an answer.
Answers go to standard output, and all else to standard error.

examples:
  agentfn chat support
  agentfn chat --url https://agents.example.com --thread conv_…
  git diff | agentfn chat reviewer --message -"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog, parser.formatter_class = _EPILOG, argparse.RawDescriptionHelpFormatter
    add = parser.add_argument
    add("target", nargs="?", metavar="TARGET", help="the agent or workflow (default: the thread's, or the first)")
    add_app_argument(parser)
    add("--url", help="talk to the server at this address, and not to the app here")
    add_credential_arguments(parser)
    add("--user", help="whose threads to use, when one key serves many people")
    add("--thread", metavar="ID", help="go on with this thread: its id, or a name of your own")
    add("-m", "--message", metavar="TEXT", help="send one message and leave; - sends all of standard input")


def run(arguments: argparse.Namespace) -> int:
    with asyncio.Runner() as runner, ExitStack() as cleanup:
        http = _remote(arguments) if arguments.url else _local(arguments, runner, cleanup)
        cleanup.callback(lambda: runner.run(http.aclose()))
        try:
            _chat(runner, runner.run(Client(http).open(arguments.target, arguments.thread)), arguments.message)
            return 0
        except ChatError as error:
            advice = f" Pass the key or token in ${TOKEN_VARIABLE} or --token." if error.status == 401 else ""
            raise SetupError(harmless(f"{error}{advice}")) from None
        except UnicodeError:
            raise SetupError(f"The input is not {sys.stdin.encoding} text.") from None
        except BrokenPipeError:  # The reader, such as `head`, has all that it wants.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            return 1


def _chat(runner: asyncio.Runner, thread: Thread, only_message: str | None) -> None:
    screen = Screen()

    def turn(item: Item) -> None:
        try:
            runner.run(thread.send(item, screen.show))  # Ctrl-C cancels it, and is then raised here.
        finally:
            screen.end_line()

    try:
        if only_message is not None:
            return turn(_whole_message(only_message))
        if sys.stdin.isatty():
            screen.greet(thread)
        while item := next_input(thread, screen):
            try:
                turn(item)
            except (KeyboardInterrupt, ChatError) as error:
                if not sys.stdin.isatty():  # The lines that follow were written for another outcome.
                    raise
                screen.problem(str(error) or "Stopped.")
    finally:
        screen.take_leave(thread)


def _whole_message(given: str) -> Item:
    if not (text := sys.stdin.read() if given == "-" else given).strip():
        raise SetupError("The message is empty.")
    return message(text)


def _remote(arguments: argparse.Namespace) -> httpx2.AsyncClient:
    url, headers = base_url(arguments), as_user(arguments.user, arguments.user_header) | bearer(arguments.token)
    # A buffered stream is silent for the whole turn, and the server has its own deadline.
    return httpx2.AsyncClient(base_url=url, headers=headers, timeout=httpx2.Timeout(None, connect=15))


def _local(arguments: argparse.Namespace, runner: asyncio.Runner, cleanup: ExitStack) -> httpx2.AsyncClient:
    from agentfn_serve.asgi import build_app
    from agentfn_serve.auth import LOCAL_CALLER, Authenticator
    from agentfn_serve.cli.in_process import InProcess

    if arguments.token:
        raise SetupError("--token goes with --url. The app here needs none.")
    host = load_host(arguments.app, or_demo=True)
    cleanup.callback(lambda: runner.run(host.close()))
    runner.run(host.setup())
    # Whoever can run the app can read its store. As the local caller, they share threads with `agentfn serve`.
    authenticator = Authenticator(host.settings, lambda _: LOCAL_CALLER)
    authenticator.serves_developer = True
    app = build_app(host, authenticator)
    headers = as_user(arguments.user, host.settings.user_header)
    return httpx2.AsyncClient(base_url="http://localhost", headers=headers, transport=InProcess(app))
