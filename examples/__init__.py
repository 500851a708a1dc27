"""Examples. Each runs on an embedded server: `python -m examples.NAME`."""
