"""The command line. A command parses its arguments, calls one function and prints.

Commands import what they need when they run, so that `--help` starts quickly.
"""
