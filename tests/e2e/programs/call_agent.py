"""Call an agent without a certificate, and print how each call ended. Arguments: host and port."""

import json
import ssl
import sys
from http.client import HTTPSConnection

context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
context.check_hostname = False
context.verify_mode = ssl.CERT_NONE


def call(method, path, body=None):
    connection = HTTPSConnection(sys.argv[1], int(sys.argv[2]), context=context, timeout=5)
    try:
        connection.request(method, path, body)
        return connection.getresponse().status
    except TimeoutError:
        return "no answer"
    except (ssl.SSLError, ConnectionResetError, BrokenPipeError):
        return "hung up"


print(json.dumps([call("GET", "/v1/report?epoch=0"), call("PUT", "/v1/command", "{}")]))
