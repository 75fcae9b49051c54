"""The reader of seed files, for a spider's ``start()``."""

from .control.seed_url import seed_url
from .control.seeds import BadLine, Seed, SeedFileError, read_seeds

__all__ = ["BadLine", "Seed", "SeedFileError", "read_seeds", "seed_url"]
