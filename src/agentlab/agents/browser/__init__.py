"""Drive a web app in Chromium through its adapter, in a process that the lab starts."""
