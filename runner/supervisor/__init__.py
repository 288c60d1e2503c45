"""The side of a run that checks jobs, takes locks, and starts and watches executors. It loads no driver."""
