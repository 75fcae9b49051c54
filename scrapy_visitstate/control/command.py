"""The ``scrapy visitstate`` entry point. Every ``scrapy`` call imports it, so it stays light."""

import argparse

from scrapy.commands import ScrapyCommand


class Command(ScrapyCommand):
    requires_crawler_process = False

    def syntax(self) -> str:
        return "<sub-command> [options]"

    def short_desc(self) -> str:
        return "Archive, check or watch a site with no code, or see and steer a crawl"

    def add_options(self, parser: argparse.ArgumentParser) -> None:
        super().add_options(parser)
        # Scrapy's parser lets unknown options through, so the rest goes to a strict one.
        parser.add_argument("-h", "--help", action="store_true")
        parser.add_argument("rest", nargs=argparse.REMAINDER)

    def run(self, args: list[str], opts: argparse.Namespace) -> None:
        from .cli.main import main

        assert self.settings is not None
        words = [*args, *opts.rest]
        self.exitcode = main([*words, "--help"] if opts.help else words, self.settings)
