"""Batch jobs: an input is listed, each image asked about once, and the results kept for export."""
