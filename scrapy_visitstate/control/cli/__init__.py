"""The sub-commands of ``scrapy visitstate``."""
