"""Calls answered by workers on a Ray cluster. The recording, retries, limits and spending stay with the caller."""
