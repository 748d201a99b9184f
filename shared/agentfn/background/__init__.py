"""Turns that run from a queue, what must follow a turn, and the timer that finds whatever was dropped."""
