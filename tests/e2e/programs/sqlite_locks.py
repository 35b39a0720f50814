"""An open SQLite transaction in WAL mode keeps other processes out, and commits. After CRIU's bug report 2018."""

import sqlite3
import subprocess
import sys
import tempfile
import types

S = types.SimpleNamespace(n=0)

RIVAL = """
import sqlite3, sys
try:
    sqlite3.connect(sys.argv[1], timeout=0).execute("begin immediate")
except sqlite3.OperationalError as e:
    print(e)
"""


def setup():
    S.path = f"{tempfile.mkdtemp()}/wal.db"
    S.db = sqlite3.connect(S.path, isolation_level=None)
    S.db.executescript(
        "pragma journal_mode=wal; create table t(x); begin immediate; insert into t values (0)"
    )


def check():
    S.n += 1
    rival = subprocess.run([sys.executable, "-c", RIVAL, S.path], capture_output=True, text=True, timeout=10)
    assert "locked" in rival.stdout, f"another process was not locked out {rival.stdout}{rival.stderr}"
    S.db.execute("commit")
    assert (rows := S.db.execute("select count(*) from t").fetchone()[0]) == S.n, f"{rows} rows, not {S.n}"
    assert S.db.execute("pragma integrity_check").fetchone()[0] == "ok"
    S.db.execute("begin immediate")
    S.db.execute("insert into t values (?)", (S.n,))
    return f"{S.n} rows"
