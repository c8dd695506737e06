"""The web page of the `draw` command: its HTTP server, and the files in `static/`."""
