"""PostgreSQL with two open clients. One is always in the middle of a transaction, and holds a lock."""

import subprocess
from pathlib import Path

import psycopg
from helpers import once_it_works

[BIN] = Path("/usr/lib/postgresql").glob("*/bin")


def connect(host, **options):
    return psycopg.connect(host=host, dbname="postgres", **options)


def setup():
    global writer, reader
    subprocess.run([BIN / "initdb", "--no-sync", "data"], check=True)
    subprocess.Popen([BIN / "postgres", "-D", "data", "-k", "/tmp"])
    reader = once_it_works(lambda: connect("/tmp", autocommit=True), psycopg.OperationalError)
    reader.execute("create table moves (n serial)")
    writer = connect("127.0.0.1")
    writer.execute("select pg_advisory_lock(1); insert into moves default values")


def check():
    count = "select count(*) from moves"
    [before] = reader.execute(count).fetchone()
    writer.commit()
    with connect("127.0.0.1") as newcomer:
        assert newcomer.execute("select pg_try_advisory_lock(1)").fetchone() == (False,)
        assert newcomer.execute(count).fetchone() == (before + 1,)
    reader.execute("checkpoint")
    writer.execute("insert into moves default values")
    return str(before + 1)
