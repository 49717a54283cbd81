"""Components for Azure, one module for each lifetime. `launch` puts them together."""
