"""A run hosted in this process, for the client interpreter and the simulation.

It may import the kernel, `transcript` and what they may, but neither asyncio nor temporalio.
"""
