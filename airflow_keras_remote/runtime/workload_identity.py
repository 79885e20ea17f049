"""A pod's own Google credentials, from the metadata server."""

from __future__ import annotations

import json
import os
import threading
import time

from airflow_keras_remote.runtime.http_client import NETWORK_ERRORS, request
from airflow_keras_remote.runtime.store import StoreError, StoreUnavailable

_RENEW_EARLY_SECONDS = 60


class WorkloadIdentity:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._token = ""
        self._renew_at = self._expires_at = 0.0

    def token(self, refused: bool) -> str:
        with self._lock:
            if refused or time.monotonic() >= self._renew_at:
                try:
                    self._renew()
                except StoreError:
                    if refused or time.monotonic() >= self._expires_at:
                        raise
            return self._token

    def _renew(self) -> None:
        host = os.environ.get("GCE_METADATA_HOST") or "metadata.google.internal"
        url = f"http://{host}/computeMetadata/v1/instance/service-accounts/default/token"
        advice = "A job reaches gs:// through Workload Identity. Check that its node pool has it."
        try:
            with request("GET", url, {"Metadata-Flavor": "Google"}) as response:
                body = response.read()
        except NETWORK_ERRORS as error:
            # GKE's metadata server takes a few seconds to learn of a new pod.
            raise StoreUnavailable(f"The metadata server did not answer ({error}). {advice}") from None
        if response.status != 200:
            kind = StoreUnavailable if response.status == 408 or response.status >= 429 else StoreError
            raise kind(f"The metadata server gave no token: {body[:300].decode(errors='replace').strip()}. {advice}")
        try:
            grant = json.loads(body)
            self._token, lifetime = str(grant["access_token"]), float(grant["expires_in"])
        except (ValueError, KeyError, TypeError):
            raise StoreUnavailable(f"The metadata server's reply was not a token. {advice}") from None
        self._expires_at = time.monotonic() + lifetime
        self._renew_at = self._expires_at - min(_RENEW_EARLY_SECONDS, lifetime / 2)
