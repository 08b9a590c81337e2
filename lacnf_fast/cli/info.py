"""`lacnf info`"""


def info() -> None:
    """Show versions, hardware, back ends and shipped models."""
