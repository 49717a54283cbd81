"""`python -m trainctl` is the `trainctl` command."""

from trainctl.cli.main import main

main()
