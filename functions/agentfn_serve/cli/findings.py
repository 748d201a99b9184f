"""How `agentfn doctor` reports. A check returns what it found, or raises."""


class Note(Exception):
    """What a check found is no fault, but may not be what the user wants."""


def show(verdict: str, name: str, text: str) -> None:
    print(f"{verdict:4}  {name:16}  {text}", flush=True)
