"""Tables, HTML and pictures of finished results."""
