# What the simulation reads in place of prose: its role, then the task and each field after a `--` line.
plan: {system: plan, user: "$question\n--$most"}
extend: {system: extend, user: "$question\n--$most\n--$plan\n--$gaps"}
gathering: {system: execute, user: "$question\n--$sub_question\n--$context\n--$gaps"}
analysis: {system: execute, user: "$question\n--$sub_question\n--$context\n--$gaps"}
output: {system: execute, user: "$question\n--$sub_question\n--$context\n--$gaps"}
verify: {system: verify, user: "$question\n--$sub_question\n--$answer\n--$others"}
merge: {system: merge, user: "$question\n--$attempts"}
summarise: {system: summarise, user: "$question\n--$results"}
synthesise: {system: synthesise, user: "$question\n--$results"}
repair: {user: $fault}
