"""Keeping the context small: lossless first, lossy last."""
