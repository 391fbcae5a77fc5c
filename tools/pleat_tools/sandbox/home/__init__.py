"""The home folder as commands see it, and where tools keep their caches."""
