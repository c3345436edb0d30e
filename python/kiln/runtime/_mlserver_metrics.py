"""The counters that the runtime for MLServer adds to the server's metrics.

They have a module of their own because MLServer runs a runtime's module again for each model. They
do not use `mlserver.register`, whose metrics a server without workers never exports.
"""

from prometheus_client import Counter

_LABELS = ["model_name", "model_version"]
_SWAPS = Counter("kiln_swaps", "Swaps to another bundle", _LABELS)
_REFUSALS = Counter("kiln_refusals", "Failed attempts to take a bundle", _LABELS)
_POLL_FAILURES = Counter("kiln_poll_failures", "Failed looks at the tag or the file", _LABELS)


class Metrics:
    """The counters of one model."""

    def __init__(self, name: str, version: str | None) -> None:
        self.swaps = _SWAPS.labels(name, version or "")
        self.refusals = _REFUSALS.labels(name, version or "")
        self.poll_failures = _POLL_FAILURES.labels(name, version or "")
