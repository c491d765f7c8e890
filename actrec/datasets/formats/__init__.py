"""The sources of labels, with one reader for each format. Every reader gives a `Listing`."""
