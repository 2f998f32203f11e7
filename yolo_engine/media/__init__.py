"""Finding, reading, drawing on and saving pictures and videos."""
