"""The settings for sitemaps."""

from dataclasses import dataclass

from ...engine.config import values
from ...engine.config.settings import SettingGroup, setting


@dataclass(frozen=True, repr=False)
class Settings(SettingGroup):
    sitemaps: bool | str = setting(False, values.switch_or_name)
