"""What the soak's servers serve. Each refund is a line in the file `SOAK_REFUNDS`, which stands for the bank."""

import asyncio
import os
import random
import uuid

from agentfn import Host
from tests.faults.targets import clerk


class Witness:
    def __init__(self):
        self.began = set()

    async def think(self):
        await asyncio.sleep(random.choice((0, 0.02, 0.1, 0.4)))

    def unique(self):
        return uuid.uuid4().hex

    def refunded(self, order):
        with open(os.environ["SOAK_REFUNDS"], "a") as file:
            file.write(order + "\n")


host = Host()
host.add_agent("clerk", clerk(Witness()))
