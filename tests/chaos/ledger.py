"""The outside world: every attempt at a step or an undo, in an SQLite file."""

import contextlib
import os
import sqlite3


class Ledger:
    """Steps and undos are idempotent, and a step that arrives after its undo has no effect."""

    def __init__(self, path):
        self.path = str(path)

    def _execute(self, statement, *values):
        with contextlib.closing(sqlite3.connect(self.path, timeout=60)) as database, database:
            database.execute("pragma synchronous = off")  # Processes die here, not the machine.
            return database.execute(statement, values).fetchall()

    def create(self):
        self._execute("pragma journal_mode = wal")
        self._execute("create table entries (saga, step, kind, activity, process)")
        self._execute("create table outages (step)")

    def is_locked(self):
        with contextlib.closing(sqlite3.connect(self.path, timeout=0.5)) as database:
            try:
                database.execute("begin immediate").close()
            except sqlite3.OperationalError:
                return True
        return False

    def rows(self, saga=None):
        """The entries of one saga, or of all, in order."""
        return self._execute(
            "select * from entries where ?1 is null or saga = ?1 order by rowid", saga
        )

    def set_outage(self, step):
        """Have the undos of this step fail, or with `None` let all work again."""
        self._execute("delete from outages")
        self._execute("insert into outages values (?)", step)

    def in_outage(self, step):
        return bool(self._execute("select 1 from outages where step = ?", step))

    def entries(self, saga):
        """How many entries a saga has."""
        return self._execute("select count(*) from entries where saga = ?", saga)[0][0]

    def undone_by(self):
        """For each saga and step, how many different activities have undone it."""
        columns = "saga, step, count(distinct activity)"
        return self._execute(f"select {columns} from entries where kind = 'undone' group by 1, 2")

    def write(self, saga, step, kind, activity):
        """`kind` is "began", "done" or "undone"."""
        entry = saga, step, kind, activity, os.getpid()
        self._execute("insert into entries values (?, ?, ?, ?, ?)", *entry)

    def last_writer(self, saga):
        """The process that last worked on this saga or a later one."""
        query = "select process from entries where saga >= ? order by rowid desc limit 1"
        return next((process for (process,) in self._execute(query, saga)), None)

    def standing(self, saga):
        """The steps of a saga that are in effect."""
        steps = "select step from entries where saga = ?1 and kind = "
        return {step for (step,) in self._execute(f"{steps} 'done' except {steps} 'undone'", saga)}

    def done(self, saga):
        """The steps of a saga that have taken effect, in order, whether undone since or not."""
        query = "select step from entries where saga = ? and kind = 'done' order by rowid"
        return list(dict.fromkeys(step for (step,) in self._execute(query, saga)))

    def count(self, kind, having="1"):
        """How many steps have entries of this kind that meet a condition."""
        query = f"select 1 from entries where kind = ? group by saga, step having {having}"
        return len(self._execute(query, kind))
