"""Tables and other annotation files, read as one list of events."""
