"""Call models: providers, prices, one metered client, and the tap."""
