"""The settings for private hosts."""

from collections.abc import Sequence
from dataclasses import dataclass

from ...engine.config import values
from ...engine.config.patterns import Network, networks
from ...engine.config.settings import SettingGroup, setting


@dataclass(frozen=True, repr=False)
class Settings(SettingGroup):
    private_ips: Sequence[Network] | None = setting(None, values.listing(networks))
