"""What runs a workflow. Each package may import only those before it:

`determinism` (the guard and the static check), `kernel` (the meaning of commands), `sdk` (the
kernel's terms in Temporal's), `workflow` (the durable interpreter) and `client` (the other one).
"""
