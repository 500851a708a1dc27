"""Generated programs under generated faults, judged by a ledger that the kernel cannot see.

`cases` makes them, `program` is the workflow that plays one, `rules` judges what happened, and
`simulated` and `real` are the two places where it can happen.
"""
