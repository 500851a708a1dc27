"""Stored runs of the corpus, which every later release must go on replaying.

`python -m tests.histories` adds those that are missing. Nothing rewrites one: if a change to the
library breaks them, it would break users' runs in flight too.
"""

from pathlib import Path

#: A folder for each case, holding its recording and the history of every run that it made.
STORE = Path(__file__).parent / "v1"
RECORDING = "recording.json"


def histories_of(name):
    return sorted(file for file in (STORE / name).glob("*.json") if file.name != RECORDING)
