# For `then`: mends the draft, given the words that it lacks.
- system: >-
    A program looked for the given words that the draft lacks, with the result shown. Work those words in. End with
    the whole paragraph between <answer> and </answer>.
- user: |-
    Task:
    $question

    Draft:
    $draft

    Result:
    $output
