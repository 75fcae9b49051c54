"""The package's loggers, whose lines are masked."""

import logging

from .masking import masked


def get_logger(name: str) -> logging.Logger:
    """Return a logger that masks secrets. Each needs the filter: children do not inherit it."""
    logger = logging.getLogger(name)
    logger.addFilter(_mask)
    return logger


def _mask(record: logging.LogRecord) -> bool:
    try:
        message = record.getMessage()
    except Exception:  # The handler reports that, where a filter would raise it in the caller.
        return True
    if (shown := masked(message)) != message:
        record.msg = shown
        record.args = ()
    if record.exc_info:  # A formatter takes this text in place of the exception's.
        record.exc_text = masked(logging.Formatter().formatException(record.exc_info))
    return True
