# Needs `reads: latest`.
- system: >-
    Review the draft. Name the given words that it lacks, and the sentences that are clumsy or make no sense, then
    mend them. End with the whole paragraph between <answer> and </answer>.
- user: |-
    Task:
    $question

    Draft:
    $draft
