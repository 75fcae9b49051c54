"""Finds the registered domain of a host."""

from functools import cache, lru_cache

from tldextract import TLDExtract


@lru_cache(maxsize=4096)
def registered_domain(host: str) -> str:
    """Return the domain under the host's public suffix, or an IP address as it is.

    A suffix that is not on the list is taken to be one label.
    """
    if ":" in host or host.rpartition(".")[2].isdigit():
        return host
    suffix = _extractor()(host).suffix
    return ".".join(host.split(".")[-suffix.count(".") - 2 :])


@cache
def _extractor() -> TLDExtract:
    # The list that comes with the package: nothing is downloaded, and nothing is written.
    return TLDExtract(suffix_list_urls=(), cache_dir=None, include_psl_private_domains=True)
