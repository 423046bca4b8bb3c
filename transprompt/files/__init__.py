"""Users' files: reading tables, finding their columns, and writing predictions."""
