"""The meaning of every command. Events go in, effects come out; there is no I/O here.

Read in this order: `events` and `effects` (the two ends), `scope`, `run` and `stepping` (how
generators are stepped and cancelled), `unwinding` (how a scope ends), then `table`, which points to
the few lines that carry out each command under `commands/`.

It may import `dsl`, `codecs` and `determinism`, but neither asyncio nor temporalio.
"""
