# The run folder alone; nothing leaves the machine.
kind: local
