"""Crawl tasks: many bounded crawls in one ``TaskSpider``, each with its own limits and report.

``wiring.install`` connects them to a crawl. The spider calls it, so that other crawls need not
import this folder's modules.
"""
