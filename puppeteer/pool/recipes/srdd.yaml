# The Puppeteer paper's pool on SRDD: software from a description. SRDD is for non-commercial use.

# Programs run only in the sandbox, which has no screen, network or keyboard.
tasks:
  path: $tasks
  format: srdd
  grader: judge
  answers: code
  judge:
    model: large
    times: runs  # a program that fails in the sandbox scores 0
    rubric: >-
      How much of the described software the program delivers. 10: every feature is there and its logic is sound.
      5: the core is there, and the rest is missing. 0: it is other software, or only placeholders. Comments and names
      earn nothing, and a feature that is only a placeholder counts as missing. Text may stand in for graphics.

$models
$pool
