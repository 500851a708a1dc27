"""The kernel's terms in the SDK's, for both interpreters: payloads, options, errors and calls.

It may import the kernel and temporalio, but neither interpreter.
"""
