"""Memory across threads: the framework's `AgentFileStore`, on owner records."""
