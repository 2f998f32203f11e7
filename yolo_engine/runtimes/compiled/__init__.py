"""The default CPU runtime: a network is traced once, rewritten, kept in a cache and run by ncnn, with no torch."""
