"""Other servers of agents, each installed in an environment of its own, and agentfn set up as they are."""
