"""What runs a network between our resize and our decoding: one interface in `base`, and one `table` that chooses."""
