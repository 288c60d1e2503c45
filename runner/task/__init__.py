"""What the supervisor and an executor both know of its work: its devices, its plans and its checks."""
