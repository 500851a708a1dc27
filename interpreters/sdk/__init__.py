"""The protocol in the terms of Temporal's SDK, shared by the workflow and client interpreters.

`wire` converts payloads and options, `errors` converts failures, and `remote` carries out effects
through an SDK client. It may import `dsl`, `codecs`, `protocol` and temporalio, but neither
interpreter.
"""
