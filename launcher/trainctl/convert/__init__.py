"""Turns other launchers' files into specs."""

from trainctl.convert.conversion import Conversion, convert_file

__all__ = ["Conversion", "convert_file"]
