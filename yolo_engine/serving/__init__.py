"""A detector behind HTTP. The modules `access` and `limits` import nothing of the `serve` extra."""
