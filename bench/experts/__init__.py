"""Whole mixture-of-experts layers: from the routed ids to the weighted sum."""
