"""Having nothing to log in with. Each message is whole, and holds no secret."""

from kafka import errors


class LoginError(errors.KafkaError):  # type: ignore[misc]
    """A token, key or ticket was refused, or is not there."""


class LoginServiceDownError(errors.KafkaError):  # type: ignore[misc]
    """Whoever issues them does not answer for now."""
