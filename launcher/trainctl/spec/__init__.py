"""The spec and the workspace file: their fields, and reading them as people write them."""
