"""`tune`: finding the fastest tile for a user's own layers by timing them."""
