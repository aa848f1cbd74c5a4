"""Whether two sets of rows mean the same: a site, an unseen site or new rows against training."""
