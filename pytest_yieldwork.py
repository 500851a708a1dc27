"""pytest's way to the fixtures.

Given a plugin with no top-level module, pytest takes `yieldwork/codecs` for the standard library's
`codecs`, and warns on every run that it cannot rewrite it.
"""

pytest_plugins = ["yieldwork.testing.fixtures"]
