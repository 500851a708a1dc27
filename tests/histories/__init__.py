"""Stored runs of the corpus, which every later release must go on replaying.

`python -m tests.histories` adds those that are missing. Nothing rewrites one: if a change to the
library breaks them, it would break users' runs in flight too.
"""

from pathlib import Path

#: A store for each format version, oldest first. It has a folder for each case of its time, holding
#: the case's recording and the history of every run that it made.
STORES = [Path(__file__).parent / version for version in ("v1", "v2")]
#: Where today's runs are added.
STORE = STORES[-1]
RECORDING = "recording.json"


def histories_of(name, store=STORE):
    return sorted(file for file in (store / name).glob("*.json") if file.name != RECORDING)
