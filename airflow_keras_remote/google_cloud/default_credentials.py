"""This machine's own Google credentials, for a Client that does not use Airflow."""

from __future__ import annotations

from collections.abc import Sequence

import google.auth
from google.auth import impersonated_credentials
from google.auth.credentials import Credentials
from google.auth.exceptions import GoogleAuthError

from airflow_keras_remote.errors import ConfigurationError
from airflow_keras_remote.google_cloud.access import EMAIL_SCOPE

_SCOPES = ["https://www.googleapis.com/auth/cloud-platform", EMAIL_SCOPE]


def default_credentials(impersonation_chain: Sequence[str] | None) -> Credentials:
    try:
        credentials: Credentials = google.auth.default(_SCOPES)[0]
    except GoogleAuthError as error:
        raise ConfigurationError(
            f"This machine has no Google credentials: {error} Run: gcloud auth application-default login"
        ) from None
    if not impersonation_chain:
        return credentials
    *delegates, account = impersonation_chain
    return impersonated_credentials.Credentials(credentials, account, _SCOPES, delegates)
