"""Real applications that the lab starts and breaks."""
