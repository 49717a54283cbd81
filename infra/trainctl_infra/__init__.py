"""trainctl's infrastructure as typed Pulumi components. It is usable alone, in a team's own Pulumi program.

Components use no invokes and compute nothing on ids, so `capture` can read their graph with no engine.
Every resource has a name that is known in advance, so a killed engine can lose track of none.
"""
