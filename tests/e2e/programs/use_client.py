"""Uses the client from a pod, with its service account."""

from urllib.request import Request, urlopen

from unpin.client import Client, Forbidden

with Client() as unpin:
    alice = unpin.get("alice", token="secret")
    print(alice.run(["hostname"]).stdout, end="")
    print(int(urlopen(Request(alice.url(), b"", alice.url().headers)).read()))
    try:
        unpin.get("bob").files.list()
    except Forbidden as refusal:
        print(refusal)
