"""Runs CRIU. In a trial it notes what the restored processes hold, and then gives CRIU leave to let them go."""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path

criu, seen, *arguments = sys.argv[1:]
if "--trial" not in arguments:
    os.execv(criu, [criu, *arguments])

options = dict(each.partition("=")[::2] for each in arguments)
ours, theirs = socket.socketpair()
theirs.set_inheritable(True)
restorer = subprocess.Popen([criu, *arguments, f"--hold-fd={theirs.fileno()}"], close_fds=False)
ours.recv(1)
statuses = [
    dict(line.split(":", 1) for line in path.read_text().splitlines())
    for path in Path("/proc").glob("[0-9]*/status")
]
restored = [status for status in statuses if len(status["NSpid"].split()) > 1]
found = {
    "states": [status["State"].split()[0] for status in restored],
    "memory": sum(
        int(status[kind].split()[0]) << 10 for status in restored for kind in ("RssAnon", "RssShmem")
    ),
    "files": (int(subprocess.check_output(["du", "-sB1", f"{options['--work-dir']}/layer"]).split()[0])),
}
ours.sendall(b".")
Path(seen).write_text(json.dumps(found | {"status": restorer.wait()}))
