"""How providers and their models differ, as data."""
