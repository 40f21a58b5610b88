"""The VMAO and MAVEN workflows. Each is a generator that yields its decisions and its calls, and does no I/O."""
