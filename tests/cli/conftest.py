from tests.cli.console import cli, dead_address
from tests.cli.operating import op

__all__ = ["cli", "dead_address", "op"]
