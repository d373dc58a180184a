"""Showing text that came from a user's file."""

_LONGEST_CAUSE = 400


def printable(text: str) -> str:
    """Escapes control characters, so that a name cannot move the cursor or forge a line."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def file_error(file: object, cause: str) -> ValueError:
    """An error about a file, kept short however long the names and values in it are."""
    if len(cause) > _LONGEST_CAUSE:
        cause = f"{cause[: _LONGEST_CAUSE // 2]} ... {cause[-_LONGEST_CAUSE // 2 :]}"
    return ValueError(printable(f"{file}: {cause}"))
