"""`unflap demo --live`: made-up devices, an embedded broker, a daemon and its page."""
