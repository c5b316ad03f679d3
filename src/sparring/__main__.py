"""`python -m sparring`."""

from sparring.cli.app import main

main()
