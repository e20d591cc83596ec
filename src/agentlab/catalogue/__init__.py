"""Every agent that a command can name: the user's, the bundled ones and new ones."""
