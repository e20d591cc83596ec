"""The pages of explorations."""
