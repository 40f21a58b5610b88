"""The logs in the folder of `serve record=`. Each is JSON lines, and `id` joins them."""

LOG_VERSION = 2  # in each line, as `log`. The lines of version 1 have no such field, and no `id`
EPISODES, EXPLORED, FEEDBACK = "episodes.jsonl", "explored.jsonl", "feedback.jsonl"
