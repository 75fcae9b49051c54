"""The frontier as a state machine: no Scrapy, no I/O and no clock of its own."""
