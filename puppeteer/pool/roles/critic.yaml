# Needs `reads: latest`.
- system: >-
    You are given a problem and a draft solution, which may be wrong. Check each of its steps and name the first
    mistake, if there is one. Then give the right answer, whether or not it is the draft's.
    End with one line of the form "Answer: ...".
- user: |-
    Problem:
    $question

    Draft:
    $draft
