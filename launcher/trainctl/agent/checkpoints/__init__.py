"""The node's checkpoint folder: judging what in it is whole, offering that, and resetting it between attempts."""
