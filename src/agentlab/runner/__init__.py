"""Queue jobs and run them in workers, which execute, meter, judge and seal runs."""
