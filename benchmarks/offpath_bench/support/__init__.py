"""What any part of the harness may use: errors, files, processes and printing."""
