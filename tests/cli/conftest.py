from tests.cli.console import cli, dead_address
from tests.cli.operating import alone, op

__all__ = ["alone", "cli", "dead_address", "op"]
