"""Progress logging. The library prints nothing; a front end attaches a handler to `logger`."""

import logging

logger = logging.getLogger("lagsieve.progress")


def log_progress(stage: str) -> None:
    """Log the current `stage`, a short lowercase phrase."""
    logger.info("%s", stage)
