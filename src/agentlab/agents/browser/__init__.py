"""Driving an app in Chromium through its adapter, as one more program that the lab starts."""
