"""`python -m darknet_cli` is the `darknet` command."""

from darknet_cli.cli.main import main

main()
