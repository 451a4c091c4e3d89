"""AWS_MSK_IAM, with the JAAS options of Amazon's Java module."""

from __future__ import annotations

import re
from typing import Any

from kafka.net.sasl.msk import AwsMskIamClient, SaslMechanismAwsMskIam

from stream_pca_connectors.kafka.logins.errors import LoginError, LoginServiceDownError
from stream_pca_connectors.kafka.properties import Properties

_REGION = re.compile(r"\.([a-z]{2}(?:-[a-z]+)+-\d+)\.amazonaws\.com")
_ROLE_KEYS = ("awsRoleAccessKeyId", "awsRoleSecretAccessKey", "awsRoleSessionToken")


class IamLogin:
    def __init__(self, properties: Properties) -> None:
        from botocore.session import Session

        self._options = options = properties.jaas()
        self._session = Session(profile=options.get("awsProfileName"))
        if _ROLE_KEYS[0] in options:
            self._session.set_credentials(*map(options.get, _ROLE_KEYS))
        self._assumed: Any = None

    def begin(self, host: str) -> Any:
        from botocore import exceptions

        try:
            found = _REGION.search(host)
            if not (region := found[1] if found else self._session.get_config_variable("region")):
                raise LoginError(f"cannot tell the AWS region of {host}; set AWS_DEFAULT_REGION")
            keys = self._credentials(region).get_frozen_credentials()
        except (exceptions.ConnectionError, exceptions.HTTPClientError) as error:
            raise LoginServiceDownError(f"cannot get AWS credentials: {error}") from None
        except (exceptions.BotoCoreError, exceptions.ClientError) as error:
            raise LoginError(f"cannot get AWS credentials: {error}") from None
        return _Signed(AwsMskIamClient(host, keys.access_key, keys.secret_key, region, keys.token))

    def _credentials(self, region: str) -> Any:
        from botocore.credentials import AssumeRoleCredentialFetcher, DeferredRefreshableCredentials

        options, session = self._options, self._session
        if (own := session.get_credentials()) is None:
            raise LoginError("there are no AWS credentials; set AWS_PROFILE or AWS_ACCESS_KEY_ID")
        if "awsRoleArn" in options and self._assumed is None:
            more = {"RoleSessionName": options.get("awsRoleSessionName", "stream-pca")}
            if "awsRoleExternalId" in options:
                more["ExternalId"] = options["awsRoleExternalId"]
            session.set_config_variable("region", options.get("awsStsRegion", region))
            role = AssumeRoleCredentialFetcher(
                session.create_client, own, options["awsRoleArn"], more
            )
            self._assumed = DeferredRefreshableCredentials(role.fetch_credentials, "assume-role")
        return self._assumed or own


class _Signed(SaslMechanismAwsMskIam):  # type: ignore[misc]
    def __init__(self, client: Any) -> None:
        super().__init__(host=client.host, security_protocol="SASL_SSL")
        self._build_client = lambda: client
