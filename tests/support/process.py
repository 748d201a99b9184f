"""Child processes that end with their owner, and waiting for conditions."""

import atexit
import contextlib
import os
import random
import signal
import socket
import subprocess
import tempfile
import time
from pathlib import Path

from tests.support.environment import child_environment


def free_port():
    """A free port below the range of outgoing connections, which could take it before its server starts."""
    while True:
        port = random.SystemRandom().randrange(15000, 32000)
        with socket.socket() as probe, contextlib.suppress(OSError):
            probe.bind(("127.0.0.1", port))
            return port


def listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def wait_until(condition, what="the condition", seconds=60):
    """The first true value of `condition()`."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"Waited {seconds} s for {what}.")
        time.sleep(0.01)
    return value


class Service:
    """Something that starts when it is made, and stops on `stop()` or at the end of a `with` block."""

    def stop(self):
        raise NotImplementedError

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()


class Process(Service):
    """A program in a process group of its own, with its output captured."""

    def __init__(self, command, env=None, cwd=None, **options):
        self._scratch = tempfile.TemporaryDirectory(prefix="agentfn-")
        self._log = Path(self._scratch.name, "output.log")
        with self._log.open("wb") as log:
            self.process = subprocess.Popen(
                command,
                env=child_environment(env),
                cwd=cwd or self._scratch.name,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
                **options,
            )
        self.pid = self.process.pid
        atexit.register(self._discard)

    @property
    def logs(self):
        """All that it has written so far, to either stream."""
        return self._log.read_text(errors="replace")

    def wait_for(self, condition, what, seconds=90):
        """Like `wait_until`, but if the process ends or time runs out, fails with its output."""
        try:
            return wait_until(lambda: condition() or self._check_alive(what), what, seconds)
        except TimeoutError as error:
            self.kill()
            raise TimeoutError(f"{error} Its output:\n{self.logs}") from None

    def kill(self):
        """End it with no chance to clean up, as when an instance is lost."""
        self._signal(signal.SIGKILL)
        self.process.wait()

    def stop(self):
        """Ask it to end, and insist after ten seconds."""
        self._signal(signal.SIGTERM)
        self.thaw()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(10)
        self.kill()

    def freeze(self):
        """Suspend it, as a platform does with an idle instance."""
        self._signal(signal.SIGSTOP)

    def thaw(self):
        self._signal(signal.SIGCONT)

    def _check_alive(self, what):
        if (code := self.process.poll()) is not None:
            raise RuntimeError(f"The process exited with {code} before {what}. Its output:\n{self.logs}")

    def _signal(self, number):
        # Once it has been reaped, its id may belong to another process.
        if self.process.poll() is None:
            os.killpg(self.pid, number)

    def _discard(self):
        self.kill()
        self._scratch.cleanup()
