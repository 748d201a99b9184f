"""Runs one turn on one thread: claim it, then prepare, execute and end."""
