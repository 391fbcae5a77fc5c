"""The sandbox's ways in and out: a filtering proxy, and ports bridged to the user's machine."""
