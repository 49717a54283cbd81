"""All that needs Apprise. On a node it runs in a process of its own, so that no hook can hurt the agent."""
