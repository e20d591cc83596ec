"""The databases that a seed draws. Each plants its traps, so no seed is without one."""
