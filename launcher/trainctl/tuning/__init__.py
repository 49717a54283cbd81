"""All that needs Optuna. On a node it runs in a process of its own, so that the agent stays small."""
