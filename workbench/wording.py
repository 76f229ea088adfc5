"""Small parts of messages."""

from workbench.errors import WorkbenchError


def reason_of(error: BaseException) -> str:
    """The message of one of our errors. Any other error is shown with the name of its class."""
    return str(error) if isinstance(error, WorkbenchError) else repr(error)


def first_line(text: str) -> str:
    return text.strip().partition("\n")[0].rstrip(". ")


def count_text(count: int, noun: str) -> str:
    plural = "es" if noun.endswith("s") else "s"
    return f"{count:,} {noun}{'' if count == 1 else plural}"
