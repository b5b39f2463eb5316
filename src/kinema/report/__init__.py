"""Pages and pictures. Each page is one file that needs no network."""
