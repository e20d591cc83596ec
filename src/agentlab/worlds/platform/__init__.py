"""A simulated shop of ten services, whose logs and metrics follow from what is wrong with it."""
