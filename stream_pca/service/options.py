"""What a user can say about a run."""

from __future__ import annotations

import os
from dataclasses import dataclass
from datetime import timedelta

from stream_pca.errors import OptionError
from stream_pca.options import parse_span
from stream_pca.service.ticks import DEFAULT_EVERY, Ticks
from stream_pca_connectors.options import option


@dataclass(frozen=True, kw_only=True)
class HttpOptions:
    http: int | None = option(
        None, "PORT", "Serve health, scores and a live page; 0 takes a free port."
    )
    http_host: str = option(
        "127.0.0.1", "HOST", "The address to serve on. Any but loopback needs STREAM_PCA_TOKEN."
    )
    http_name: tuple[str, ...] = option(
        (), "A,B", "Other host names by which clients call this server."
    )
    metrics_port: int | None = option(
        None, "PORT", "Serve /metrics and /health alone, with no token; 0 takes a free port."
    )
    metrics_host: str = option("127.0.0.1", "HOST", "The address to serve metrics on.")
    stuck_after: str | timedelta = option(
        "1m", "TIME", "/health fails while one step of the loop takes longer."
    )

    @property
    def patience(self) -> float:
        if not isinstance(span := parse_span(self.stuck_after, "stuck_after"), timedelta):
            raise OptionError(f"stuck_after is a time, such as 30s or 5m, not {self.stuck_after}")
        return span.total_seconds()

    @property
    def names(self) -> tuple[str, ...]:
        return (self.http_name,) if isinstance(self.http_name, str) else tuple(self.http_name)

    def __post_init__(self) -> None:
        _ = self.patience
        for port in (self.http, self.metrics_port):
            if port is not None and not 0 <= port <= 65535:
                raise OptionError(f"a port is a number from 0 to 65535, not {port}")


@dataclass(frozen=True)
class RunOptions(HttpOptions):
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

    @property
    def goes_on(self) -> bool:
        """Whether the source is read again later, by this run or by one that resumes it."""
        return self.follow or self.snapshots is not None

    def __post_init__(self) -> None:
        super().__post_init__()
        Ticks(self.every)
        if self.keep < 2:
            raise OptionError(
                f"keep is at least 2, so that a damaged snapshot has a fallback, not {self.keep}"
            )
        if self.publish is not None and not self.publish.startswith("kafka://"):
            raise OptionError("publish takes a topic, as in kafka://localhost:9092/bases")
