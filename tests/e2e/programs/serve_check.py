"""serve_check.py MODULE: calls the module's setup(), and then answers each GET with the result of its check()."""

import http.server
import importlib
import socket
import sys


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        try:
            code, text = 200, subject.check()
        except Exception as error:
            code, text = 500, repr(error)
        self.send_response(code)
        self.end_headers()
        self.wfile.write(text.encode())


class Server(http.server.HTTPServer):
    address_family = socket.AF_INET6 if socket.has_dualstack_ipv6() else socket.AF_INET


if __name__ == "__main__":
    subject = importlib.import_module(sys.argv[1])
    subject.setup()
    Server(("", 8080), Handler).serve_forever()
