"""The run-time guard: stops a step of workflow code at the first call that would not replay.

Start with `steps`. It may import `dsl`, `introspection`, `hazards` and `defaults`, but not `lint`.
"""
