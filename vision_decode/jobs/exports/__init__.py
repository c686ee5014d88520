"""A job's stored results in the forms that other tools read. Nothing here runs a model."""
