"""The workspace world: an app is given a file and two tasks, and judged by the files it makes."""
