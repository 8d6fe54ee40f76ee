"""A warning for the user, about a result that is legal and may not be what was meant."""

import msgspec


class Notice(msgspec.Struct, frozen=True):
    code: str
    """The kind of warning. It stays the same when the message is reworded."""
    message: str
