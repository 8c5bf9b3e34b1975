"""The page on which each change is accepted or rejected. It needs no server and no network."""
