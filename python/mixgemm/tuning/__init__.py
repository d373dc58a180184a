"""Timing products, and finding their fastest tiles."""
