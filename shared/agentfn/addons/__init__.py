"""Optional features. Each uses only the public names and the seams, and is imported only when an app turns it on."""
