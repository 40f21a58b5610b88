# A small network over agreement, estimates and costs. It needs no model, and decides in under a millisecond.
{}
