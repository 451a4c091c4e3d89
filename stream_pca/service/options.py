"""What a user can say about a run."""

from __future__ import annotations

import os
from dataclasses import dataclass
from datetime import timedelta

from stream_pca.errors import OptionError
from stream_pca.service.ticks import DEFAULT_EVERY, Ticks
from stream_pca_connectors.options import option


@dataclass(frozen=True)
class RunOptions:
    """Each field is also a flag, and an argument of `subscribe`, of the same name."""

    follow: bool = option(False, None, "Wait for more rows until SIGINT or SIGTERM.")
    snapshots: str | os.PathLike[str] | None = option(
        None, "DIR", "Keep snapshots and latest.json here, and resume from them."
    )
    every: str | int | timedelta = option(
        DEFAULT_EVERY, "TIME|ROWS", "How often to take a snapshot: 30s, 5m or 100000."
    )
    keep: int = option(5, "N", "How many snapshots to keep, at least 2.")
    append: bool = option(False, None, "Add to the rows that the output holds from other runs.")
    publish: str | None = option(None, "URL", "Send each new result to this kafka:// topic.")
    publish_key: str | None = option(
        None, "KEY", "The key of those messages. By default, the source's name."
    )
    metrics_port: int | None = option(
        None, "PORT", "Serve Prometheus metrics; 0 takes a free port."
    )
    metrics_host: str = option("127.0.0.1", "HOST", "The address to serve metrics on.")

    @property
    def goes_on(self) -> bool:
        """Whether the source is read again later, by this run or by one that resumes it."""
        return self.follow or self.snapshots is not None

    def __post_init__(self) -> None:
        Ticks(self.every)
        if self.keep < 2:
            raise OptionError(
                f"keep is at least 2, so that a damaged snapshot has a fallback, not {self.keep}"
            )
        if self.metrics_port is not None and not 0 <= self.metrics_port <= 65535:
            raise OptionError(f"a port is a number from 0 to 65535, not {self.metrics_port}")
        if self.publish is not None and not self.publish.startswith("kafka://"):
            raise OptionError("publish takes a topic, as in kafka://localhost:9092/bases")
