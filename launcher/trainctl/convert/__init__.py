"""Turns other launchers' files into specs."""
