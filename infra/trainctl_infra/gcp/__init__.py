"""Components for Google Cloud, one module for each lifetime. `launch` puts them together."""
