"""`sod predict`: photos on disk in, PNG files out."""
