"""trainctl turns an experiment spec into GPU infrastructure, trains on it and removes it.

This module is on every job's PYTHONPATH, so it may import the standard library only.
"""

__version__ = "0.1.0"
__all__ = ["__version__"]
