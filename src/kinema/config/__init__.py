"""Typed settings and recipes. The types give the flags, the keywords and the saved config."""
