import errno
import json
import socket

scope = {}
exec("import ctypes, mmap, os, socket, subprocess, time; from pathlib import Path", scope)
listener = socket.create_server(("", 8080))
while True:
    with listener.accept()[0] as connection:
        with connection.makefile() as request:
            *statements, last = request.read().strip().split("\n")
        try:
            exec("\n".join(line.strip() for line in statements), scope)
            answer = eval(last.strip(), scope)
        except OSError as error:
            answer = errno.errorcode[error.errno]
        connection.sendall(json.dumps(answer, default=str).encode())
