"""Converts a SkyPilot task."""
