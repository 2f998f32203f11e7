"""Finding, reading, drawing on and saving pictures."""
