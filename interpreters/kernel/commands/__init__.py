"""What each command does, by family. `table` maps the commands to the functions here.

They may import the rest of the kernel, except `run`, `stepping` and `table`, which import them.
"""
