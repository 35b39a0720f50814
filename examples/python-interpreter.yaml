# A Python interpreter for an AI agent. Its variables, imports and files last from one call to the next,
# though it is paused whenever it is idle. Give each agent a PausedActor of its own. From a pod in NAMESPACE:
#
#   curl -H 'Host: session-1.NAMESPACE' http://unpin-gateway.unpin-system -d 'x = 6 * 7'
#   curl -H 'Host: session-1.NAMESPACE' http://unpin-gateway.unpin-system -d 'x'
#
# Whoever can reach it runs code in it, so give each a token, and set gateway.exclusive. See docs/isolation.md.
apiVersion: unpin.dev/v1alpha1
kind: WorkerPool
metadata:
  name: interpreters
spec:
  replicas: 2
  idleTimeout: 30s
  template:
    spec:
      automountServiceAccountToken: false
      containers:
        - name: actor
          image: python:3.12-slim
          workingDir: /tmp
          ports:
            - containerPort: 8080
          resources:
            requests: {cpu: 50m, memory: 128Mi}
            limits: {memory: 512Mi}
          securityContext:
            runAsNonRoot: true
            runAsUser: 1000
            runAsGroup: 1000
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
          command:
            - python
            - -c
            - |
              import ast, io, socket, threading, traceback
              from contextlib import redirect_stderr, redirect_stdout
              from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

              variables = {"__name__": "__main__"}
              one_at_a_time = threading.Lock()

              def run(source):
                  """As at Python's prompt, the value of a last expression is printed."""
                  statements = ast.parse(source, "<input>").body
                  exec(compile(ast.Module(statements[:-1], []), "<input>", "exec"), variables)
                  exec(compile(ast.Interactive(statements[-1:]), "<input>", "single"), variables)

              class Interpreter(BaseHTTPRequestHandler):
                  def do_POST(self):
                      length = self.headers.get("Content-Length", "")
                      if not length.isdecimal():
                          return self.send_error(411)
                      source, output, status = self.rfile.read(int(length)), io.StringIO(), 200
                      with one_at_a_time, redirect_stdout(output), redirect_stderr(output):
                          try:
                              run(source)
                          except BaseException:  # even sys.exit() must not end the session
                              traceback.print_exc(limit=-1)
                              status = 422
                      body = output.getvalue().encode(errors="backslashreplace")
                      self.send_response(status)
                      self.send_header("Content-Type", "text/plain; charset=utf-8")
                      self.send_header("Content-Length", str(len(body)))
                      self.end_headers()
                      self.wfile.write(body)

                  def log_message(self, *_):
                      """Silent, or a line could land in another call's output."""

              if socket.has_dualstack_ipv6():  # listen on IPv4 and IPv6
                  ThreadingHTTPServer.address_family = socket.AF_INET6
              ThreadingHTTPServer(("", 8080), Interpreter).serve_forever()
---
apiVersion: unpin.dev/v1alpha1
kind: PausedActor
metadata:
  name: session-1
spec:
  pool: interpreters
  state: Auto
