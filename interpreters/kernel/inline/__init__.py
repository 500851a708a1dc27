"""`Inline`: a program whose steps one activity runs, one after another, in a worker's process.

The program exists twice. The workflow has the real one (`scope`), which owns the undos. When that
asks for a step, the workflow starts a hosting activity. There a copy (`copy`) is brought to the
same point from the program's journal, and goes on until it meets something that only the workflow
can do. The real program is then given the outcomes that the copy had.

The two agree because each is told only what is in the journal, and does one thing at a time.
`answers` says which commands can be put in a journal. After any other, the rest runs as usual.
It may import what the kernel may.
"""
