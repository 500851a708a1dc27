"""The run-time guard: stops a step of workflow code at the first call that would not replay.

Start with `steps`. `hooks` and `paths` say what a call does, `attribution` and `libraries` whether
the workflow answers for it, and `refusals` words the error.

It may import `dsl`, `introspection`, `hazards` and `defaults`, but not `lint`.
"""
