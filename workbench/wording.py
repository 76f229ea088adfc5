"""Small parts of messages."""

from workbench.errors import WorkbenchError


def reason_of(error: BaseException) -> str:
    """Ours are written for the user. Any other needs the name of its class to be understood."""
    return str(error) if isinstance(error, WorkbenchError) else repr(error)


def first_line(text: str) -> str:
    return text.strip().partition("\n")[0].rstrip(". ")


def count_text(count: int, noun: str) -> str:
    plural = "es" if noun.endswith("s") else "s"
    return f"{count:,} {noun}{'' if count == 1 else plural}"
