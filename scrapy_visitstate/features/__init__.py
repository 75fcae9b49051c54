"""What a crawl could do without, with one folder for each feature.

A feature's ``install`` connects it to the crawl. Its settings, tables, orders and sub-commands are
in its folder too. ``feature_list.py`` says which features there are, and in which order.
"""
