"""Pools of worker processes on a Ray cluster. They know nothing of environments; pool/cluster gives them their work."""
