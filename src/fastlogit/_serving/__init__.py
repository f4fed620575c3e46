"""A fitted model at work: the scorer, catalogs, the model file and exports."""
