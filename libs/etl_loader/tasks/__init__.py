"""A class for each kind of task, with a method for each step. Any number of runs may do a step, at once or late."""
