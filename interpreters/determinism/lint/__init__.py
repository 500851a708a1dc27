"""The static check: finds in a workflow's source what would not replay, without running it.

Start with `findings`. It may import `dsl`, `introspection`, `hazards` and `defaults`, not `guard`.
"""
