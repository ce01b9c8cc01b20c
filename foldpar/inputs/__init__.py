"""What a fit reads besides its arguments: files, folders, variables and the command line."""
