"""The settings for cookies."""

from dataclasses import dataclass

from ...engine.config import values
from ...engine.config.settings import SettingGroup, setting


@dataclass(frozen=True, repr=False)
class Settings(SettingGroup):
    cookies_persist: bool | None = setting(None, values.boolean)
    cookies_max_bytes: int = setting(0, values.whole(0))
