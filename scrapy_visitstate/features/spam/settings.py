"""The settings for spam."""

from dataclasses import dataclass
from typing import Any

from ...engine.config import values
from ...engine.config.settings import SettingGroup, setting


@dataclass(frozen=True, repr=False)
class Settings(SettingGroup):
    spam_detector: Any = setting(None, values.class_with("score"))
    spam_terms: str | None = setting(None, values.text)
    spam_pages: int = setting(20, values.whole(1))
    spam_threshold: float = setting(0.05, values.non_negative)
