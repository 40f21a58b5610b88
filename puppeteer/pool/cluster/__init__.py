"""An environment's calls, answered on a cluster. The recording, retries, limits and spending stay with the caller."""
