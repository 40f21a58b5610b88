# Rubrics that `judge.rubric` can name. The measures are the papers'; the wording and the scale of 0 to 10 are ours.
# A list stands for one rubric in which its parts count equally.

# VMAO
completeness: >-
  Completeness. Decide which aspects a full answer to the question must deal with, using the reference if there is one.
  10: each is dealt with and supported. 7: the main ones are, with small gaps. 4: several are missing or only named.
  0: none is. Length earns nothing, and an aspect that is marked unresolved counts as missing.
source-quality: >-
  Source quality. 10: each factual claim names a specific source that a reader could check and that suits the claim.
  7: most claims do. 4: sources are few, vague or not tied to claims. 0: there are none, or they look invented.
vmao: [completeness, source-quality]

# MAVEN
jcd: >-
  Justification and causal depth (JCD). 10: the conclusion follows from the stated reasons, and they explain the
  mechanism behind it. 5: the reasons are relevant but skip steps or stay on the surface. 0: there are none, or they
  do not support the conclusion, even if it is right.
f&c: >-
  Factual accuracy and contextualisation (F&C). 10: every fact is right, agrees with the reference if there is one, and
  comes with the conditions under which it holds. 5: small errors, or right facts without their context. 0: the main
  claim is false.
c&a: >-
  Completeness and comparative analysis (C&A). 10: every part of the question is answered, and the plausible
  alternatives are weighed and ruled out with reasons. 5: it is answered, but no alternative is weighed. 0: it is not
  answered.
ars: >-
  Argumentative richness and structure (ARS). 10: several distinct lines of argument, in a clear order, with
  objections met. 5: one line of argument that can be followed. 0: bare assertion or disorder. Repetition earns nothing.
maven: [jcd, f&c, c&a, ars]
