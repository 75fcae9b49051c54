"""The settings for WARC files."""

import os
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from ...engine.config import values
from ...engine.config.settings import SettingGroup, setting
from ...exceptions import ConfigurationError

#: The modules of the extra ``warc``.
_EXTRA = "warcio", "isal", "filelock"


def _folder(name: str, value: Any) -> Path | None:
    if not isinstance(value, str | os.PathLike) or "://" in str(value):
        values.reject(name, value, "the path of a local folder")
    return Path(value).expanduser().absolute() if value else None


@dataclass(frozen=True, repr=False)
class Settings(SettingGroup):
    warc: Path | None = setting(None, _folder)
    warc_file_mb: float = setting(1000.0, values.positive)

    @property
    def file_bytes(self) -> int:
        return int(self.warc_file_mb * 10**6)


def require_extra() -> None:
    if missing := [name for name in _EXTRA if find_spec(name) is None]:
        raise ConfigurationError(
            f"WARC files need {' and '.join(missing)}. Install scrapy-visitstate with its extra, "
            f"[warc], or run: pip install {' '.join(missing)}"
        )
