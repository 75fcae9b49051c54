"""The reader of seed files, for a spider's ``start()``."""

from .reader import BadLine, Seed, SeedFileError, read_seeds
from .urls import seed_url

__all__ = ["BadLine", "Seed", "SeedFileError", "read_seeds", "seed_url"]
