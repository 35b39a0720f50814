"""What a gateway replica tells the operator. The other way round, it reads the actors' status.

A replica passes a request on only while the actor is in a state that it serves, in phase Running, and Ready.
Otherwise it holds the request, and that makes the operator resume an Auto actor. To pause one, the operator records
phase Pausing, and asks the agent only when every replica has seen that and has no request in flight.
"""

from unpin.api.actor import WantedState
from unpin.api.model import DnsLabel, Model

# After a replica sees phase Pausing, it closes the actor's streams that are still open after this time.
CLOSE_STREAMS_AFTER = 30.0
# By a view older than this, a replica passes nothing on without the agent's word. So a slot that an actor leaves
# without every replica's word is safe to give to another after this time.
TRUST_VIEW_FOR = 5.0
# The same for its view of pools and pods.
TRUST_ACCESS_FOR = 20.0

REPORT_PATH = (
    "/v1/report"  # GET. With the query `after`, the last answer's SEQUENCE_HEADER, it waits for news.
)
SEQUENCE_HEADER = "Unpin-Sequence"

# GET, on an agent's health port. The answer is a RunPlace while the run's process lives and is Ready, or else 404.
RUN_PATH = "/v1/serving/{namespace}/{id}"


def is_served_in(state: WantedState, serve_running: bool) -> bool:
    """Whether the gateway serves an actor in this state, given its pool's `gateway.serveRunning`."""
    return state is WantedState.AUTO or (serve_running and state is WantedState.RUNNING)


class RunPlace(Model):
    worker_uid: str
    slot: int


class Traffic(Model):
    namespace: DnsLabel
    actor: DnsLabel
    uid: str
    held: int = 0
    in_flight: int = 0
    silent: int = 0  # of those in flight: streams that have carried no data for the pool's streamsSilentFor
    idle_seconds: float | None = None  # since its last request ended; None if it has had none
    pausing: tuple[int, int] | None = None  # run.number and run.pauseAttempt, if it is seen in phase Pausing


class GatewayReport(Model):
    """Whole, each time. It comes once a second, and at once when the operator may be waiting for it: when an
    actor's `held` leaves or reaches 0, when a stream falls silent or speaks again, or when an actor that is
    Pausing has nothing in flight."""

    # Those with requests, served ones that are Pausing, and those that run and have had a request or were served.
    actors: tuple[Traffic, ...] = ()
