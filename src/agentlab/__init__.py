"""Agent Lab: did this change make my agent better when things break, and can I prove it?"""
