# A sweep's runs are processes on this machine.
kind: local
