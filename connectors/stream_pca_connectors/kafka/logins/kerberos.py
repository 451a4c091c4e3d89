"""GSSAPI, with a keytab or with the tickets that `kinit` has got."""

from __future__ import annotations

import uuid
from typing import Any

from kafka.net.sasl.gssapi import SaslMechanismGSSAPI

from stream_pca_connectors.kafka.logins.errors import LoginError, LoginServiceDownError
from stream_pca_connectors.kafka.properties import Properties

_SERVICE = "sasl.kerberos.service.name"
_PRINCIPAL, _KEYTAB = "sasl.kerberos.principal", "sasl.kerberos.keytab"
_KDC_UNREACHABLE = -1765328228 % 2**32
"""KRB5_KDC_UNREACH, as a minor status."""


class KerberosLogin:
    def __init__(self, properties: Properties) -> None:
        import gssapi

        jaas = properties.jaas()
        self._service = properties.get(_SERVICE) or jaas.get("serviceName", "kafka")
        principal = properties.get(_PRINCIPAL) or jaas.get("principal")
        self._name = gssapi.Name(principal, gssapi.NameType.user) if principal else None
        self._store: dict[Any, Any] | None = None
        if keytab := properties.get(_KEYTAB) or jaas.get("keyTab"):
            # The library gets and renews the tickets, in a cache that is not the user's.
            self._store = {"client_keytab": keytab, "ccache": f"MEMORY:{uuid.uuid4()}"}

    @staticmethod
    def is_described(properties: Properties) -> bool:
        module = properties.get("sasl.jaas.config") or ""
        return bool(properties.get(_SERVICE, _PRINCIPAL, _KEYTAB)) or "Krb5LoginModule" in module

    def begin(self, host: str) -> Any:
        import gssapi

        target = f"{self._service}@{host}"
        try:
            ours = gssapi.Credentials(name=self._name, usage="initiate", store=self._store)
            name = gssapi.Name(target, gssapi.NameType.hostbased_service)
            return _Exchange(gssapi.SecurityContext(name=name, creds=ours, usage="initiate"))
        except gssapi.exceptions.GSSError as error:
            kind = LoginServiceDownError if error.min_code == _KDC_UNREACHABLE else LoginError
            raise kind(
                f"cannot get a Kerberos ticket for {target} ({error}); run kinit, or set {_KEYTAB}"
            ) from None


class _Exchange(SaslMechanismGSSAPI):  # type: ignore[misc]
    def __init__(self, context: Any) -> None:
        self._client_ctx, self._next_token = context, context.step()
        self._is_done = self._is_authenticated = False
        self.auth_id = ""  # act as the principal that logged in
