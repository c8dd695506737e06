"""One reader for each file format. A reader returns a `RawSplit` and leaves its interpretation to `ingest`."""
