# An ingress controller, for tests/programs. It is built in the folder that "hack/setup traefik" fills.
FROM docker.io/library/python:3.12-slim
COPY bin/traefik /usr/local/bin/
