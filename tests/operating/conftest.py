from tests.cli.console import cli, dead_address

__all__ = ["cli", "dead_address"]
