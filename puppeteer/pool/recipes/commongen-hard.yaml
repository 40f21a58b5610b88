# The Puppeteer paper's pool on CommonGen-Hard: one paragraph that uses some 30 given words.

tasks:
  path: $tasks
  format: commongen-hard
  grader: judge
  judge:
    model: large
    times: coverage  # the verdict is multiplied by the share of the words that are used
    rubric: >-
      Give the mean of three marks. Grammar: the sentences are correct and read well. Relevance: the given words serve
      one scene or story, each in a natural sense. Consistency: nothing is impossible or contradicts the rest.
      A list of the words, or unconnected sentences, earns at most 2.

$models
$pool
