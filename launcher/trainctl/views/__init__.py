"""Reads, shared by the terminal and `--json`. They never consult Pulumi's state, which self-deletion outdates."""
