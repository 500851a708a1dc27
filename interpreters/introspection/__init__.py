"""All that depends on CPython's bytecode and frames; and values and commands as text.

It may import `dsl`.
"""
