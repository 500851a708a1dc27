"""Generated programs that press on every limit, run on a real server and in the simulation.

`cases` makes them, `program` is the workflow that plays one, and `compare` runs one in both
places. No case's outcome depends on timing, so any difference between the two is a fault.
"""
