"""Programs built on the official SDKs. Each is run as a module, and prints its URL."""
