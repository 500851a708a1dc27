"""What runs a workflow. Each part may import `dsl`, `codecs` and the parts above it in this list.

- `introspection`: CPython's bytecode and frames; values as text
- `determinism`: the guard and the static check
- `protocol`: events, effects, limits and stored forms
- `kernel`: the meaning of commands
- `transcript`: an observer of the kernel
- `local`: a run hosted in this process
- `sdk`: the protocol in the terms of Temporal's SDK
- `workflow`: the durable interpreter, and the worker
- `client`: the client, and the interpreter that drives one
"""
