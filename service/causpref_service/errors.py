"""The service's own refusals, beside those in `causpref.errors`."""

from causpref.errors import CausPrefError


class NotFoundError(CausPrefError):
    """No such user, item, job or version."""


class ConflictError(CausPrefError):
    """The request is well formed, but the present state does not allow it."""


class UnavailableError(CausPrefError):
    """Something needed is down or busy; the same request may succeed later."""


class ModelStoreError(UnavailableError):
    """The store that `models_url` names is unreachable, or refuses."""

    def __init__(self, action: str, reason: str) -> None:
        super().__init__(
            f"Cannot {action} the model store: {reason}. "
            "Check that it is running, and check CAUSPREF_MODELS_URL and its credentials."
        )
