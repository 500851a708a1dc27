"""A run hosted in this process, for the client interpreter and the simulation.

It may import `dsl`, `codecs`, `protocol`, `kernel` and `transcript`, but neither asyncio nor
temporalio.
"""
