"""Settings, where they come from, and the secrets and paths that go with them."""
