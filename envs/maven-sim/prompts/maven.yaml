# What the simulation reads in place of prose: its role, then the task and each field after a `--` line.
assess: {system: assess, user: "$question"}
fast: {system: fast, user: "$question"}
intuition: {system: intuition, user: "$question\n--$number"}
plan: {system: plan, user: "$question\n--$intuitions\n--$knowledge"}
general: {system: propose, user: "$question\n--general\n--$plan\n--$knowledge"}
critical: {system: propose, user: "$question\n--critical\n--$plan\n--$knowledge"}
data: {system: propose, user: "$question\n--data\n--$plan\n--$knowledge"}
synthesise: {system: synthesise, user: "$question\n--$drafts"}
skeptic: {system: skeptic, user: "$question\n--$draft"}
respond: {system: respond, user: "$question\n--$draft\n--$doubts"}
research: {system: research, user: "$question\n--$draft\n--$doubts\n--$knowledge"}
judge: {system: judge, user: "$question\n--$draft\n--$doubts\n--$defence\n--$knowledge"}
revise: {system: revise, user: "$question\n--$draft\n--$knowledge"}
polish: {system: polish, user: "$question"}
repair: {user: $fault}
