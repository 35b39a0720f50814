"""Defines how the agent protocol maps onto HTTP. A refusal's body is its cause, as plain text."""

from http import HTTPStatus

REPORT_PATH = "/v1/report"  # GET, with the query epoch, and optionally session, since and gateways
COMMAND_PATH = "/v1/command"  # PUT an Envelope

DEPOSED = HTTPStatus.PRECONDITION_FAILED

POLL_SECONDS = 2.0
