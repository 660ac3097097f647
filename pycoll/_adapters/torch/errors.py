"""pycoll's errors in a form that torch's users also catch, as `RuntimeError`."""

from __future__ import annotations

from typing import Any

from torch.distributed import DistBackendError

from pycoll import errors


class Error(errors.Error, DistBackendError):
    pass


class MismatchError(errors.MismatchError, DistBackendError):
    pass


class PeerError(errors.PeerError, DistBackendError):
    pass


class CollectiveTimeoutError(errors.CollectiveTimeoutError, DistBackendError):
    pass


class DeadlockError(errors.DeadlockError, CollectiveTimeoutError):
    pass


def for_torch(error: errors.Error) -> Exception:
    kind: Any = _KINDS.get(type(error))
    if kind is None:
        return error
    arguments: Any = error.__reduce__()[1]
    if kind is CollectiveTimeoutError:  # programs know Gloo's by that word
        arguments = f"the timeout has passed: {error}", *arguments[1:]
    made: Exception = kind(*arguments)
    return made


_KINDS = {
    errors.Error: Error,
    errors.MismatchError: MismatchError,
    errors.PeerError: PeerError,
    errors.DeadlockError: DeadlockError,
    errors.CollectiveTimeoutError: CollectiveTimeoutError,
}


class _Translated:
    """A block whose errors become torch's."""

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        if isinstance(error, errors.Error):
            raise for_torch(error) from error.__cause__


translated = _Translated()
