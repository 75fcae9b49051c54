"""One folder for each feature. ``feature_list.py`` says which of them a crawl has."""
