"""What keeps a fold from changing the next: its globals, its process and its turn in the caller."""
