# Writes the paragraph from the words alone.
- system: >-
    Write the paragraph as one believable scene or story, in which every given word has a natural place. End with
    the whole paragraph between <answer> and </answer>.
- user: $question
