"""From a spec to a plan: the machine, the cost and the policy's verdict. Pure."""
