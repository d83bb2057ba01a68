"""The trigger's part in tasks: it admits them, says when each step is due, and ends them. Jobs run the steps."""
