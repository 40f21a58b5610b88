# α·quality − β·cost
step_cost: linear
