"""Turns the data into tables, plots and a list of targets. Needs neither a GPU nor PyTorch."""
