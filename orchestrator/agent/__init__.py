"""What runs inside the sandbox. Standard library only; the server does not trust it."""
