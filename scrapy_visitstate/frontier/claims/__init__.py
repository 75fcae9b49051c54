"""What a frontier needs to be one of many workers on one crawl."""
