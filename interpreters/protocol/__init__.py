"""What the kernel and its drivers share, and the forms in which it is stored.

Events go from a driver to the kernel, and effects come back. `requests` and `starts` are the
conversations with other runs, and `activities` and `batches` are a worker's side of a call.

It may import `dsl`, `codecs`, `introspection` and `determinism`, but not asyncio or temporalio.
"""
