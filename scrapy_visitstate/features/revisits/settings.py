"""The settings for revisits."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ...engine.config import values
from ...engine.config.settings import SettingGroup, setting


@dataclass(frozen=True, repr=False)
class Settings(SettingGroup):
    revisit_patterns: Mapping[re.Pattern[str], bool | float] = setting(
        {}, values.by_regex(values.switch_or_seconds)
    )
    revisit_interval: float = setting(86400.0, values.positive)
    revisit_min: float = setting(3600.0, values.positive)
    revisit_max: float = setting(28 * 86400.0, values.positive)
    revisit_misses: int = setting(3, values.whole(0))
    revisit_policy: Any = setting(None, values.class_with("next_interval"))
    revisit_budget: float = setting(0.0, values.non_negative)
    revisit_forever: bool = setting(False, values.boolean)
    revisit_selector: str | None = setting(None, values.css)
    revisit_content: Any = setting(None, values.function)
