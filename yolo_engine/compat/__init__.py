"""Stand-ins for what old programs import."""
