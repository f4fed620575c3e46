"""What users pass, turned into a design, encoded labels and a schema."""
