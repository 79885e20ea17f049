"""Google credentials, and what the errors of Google's clients mean for us."""

from __future__ import annotations

import re
import threading
from collections.abc import Callable
from typing import TypeVar

import requests
import tenacity
from google.api_core import exceptions
from google.auth import exceptions as auth_exceptions
from google.auth.credentials import Credentials
from google.auth.transport.requests import Request

from airflow_keras_remote.errors import ConfigurationError, UnavailableError

Result = TypeVar("Result")

# Without it GKE knows an account only by its number, and a role bound to its email does not apply.
EMAIL_SCOPE = "https://www.googleapis.com/auth/userinfo.email"
# Several of the clients' methods have no limit of their own.
TIMEOUT_SECONDS = 30
_PASSING = (
    exceptions.ServerError,
    exceptions.TooManyRequests,
    auth_exceptions.TransportError,
    requests.RequestException,
)
# google-auth calls neither retryable: an outage of the metadata server, or of the service that impersonates.
_TOKEN_OUTAGE = re.compile(
    r'Metadata server unavailable|metadata service\. Status: 5\d\d|impersonated.*"code": *(408|429|5\d\d)', re.DOTALL
)


class GoogleAccess:
    def __init__(self, load: Callable[[], Credentials]) -> None:
        self.credentials = load()
        self._load = load
        self._lock = threading.Lock()

    def token(self, refused: bool) -> str:
        """Return a token that is good for some minutes more. Jobs run for days, and tokens last an hour."""
        with self._lock:
            if refused:
                # Impersonated credentials would renew their own token, but not that of their source.
                self.credentials = self._load()
            if not self.credentials.valid or not self.credentials.token:
                call(lambda: self.credentials.refresh(Request()), "get a token", "roles/iam.serviceAccountTokenCreator")
            return str(self.credentials.token)


def call(request: Callable[[], Result], action: str, role: str, tries: int = 5) -> Result:
    """
    Make a request, again if its failure may pass. Google's NotFound and BadRequest are left to the caller.

    :param action: Completes "Cannot ...".
    :param role: The role that allows it.
    """
    retrying = tenacity.Retrying(
        retry=tenacity.retry_if_exception(_may_pass),
        stop=tenacity.stop_after_attempt(tries),
        wait=tenacity.wait_exponential(multiplier=0.5, max=30),
    )
    try:
        return retrying(request)
    except tenacity.RetryError as error:
        raise UnavailableError(f"Cannot {action}: {reason(error.last_attempt.exception())}.") from None
    except auth_exceptions.GoogleAuthError as error:
        raise ConfigurationError(
            f"Google refused the connection's credentials: {error}. Check gcp_conn_id; to impersonate, "
            "the account needs roles/iam.serviceAccountTokenCreator on the other."
        ) from None
    except (exceptions.Forbidden, exceptions.Unauthorized) as error:
        raise ConfigurationError(f"Cannot {action}: {reason(error)}. Airflow's account needs {role}.") from None


def _may_pass(error: BaseException) -> bool:
    if isinstance(error, _PASSING):
        return True
    if isinstance(error, auth_exceptions.GoogleAuthError):
        return error.retryable or bool(_TOKEN_OUTAGE.search(" ".join(map(str, error.args))))
    # BigQuery says "too fast" with the status of "not allowed".
    return isinstance(error, exceptions.Forbidden) and any(
        isinstance(each, dict) and each.get("reason") == "rateLimitExceeded" for each in error.errors
    )


def reason(error: BaseException | None) -> str:
    """Google's own words, without the method and URL that its clients put first."""
    text = str(getattr(error, "message", error))
    return re.sub(r"^(?:\d+ )?[A-Z]+ \S+://\S+: ", "", text).strip().rstrip(".")
