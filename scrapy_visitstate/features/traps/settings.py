"""The settings for traps."""

from dataclasses import dataclass
from typing import Any

from ...engine.config import values
from ...engine.config.settings import SettingGroup, setting


@dataclass(frozen=True, repr=False)
class Settings(SettingGroup):
    traps: str = setting("skip", values.one_of("skip", "warn", "off"))
    traps_allow: Any = setting([], values.url_patterns)
    obey_nofollow: bool = setting(False, values.boolean)
