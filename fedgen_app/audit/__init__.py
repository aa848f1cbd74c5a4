"""The shortcut audit turns sites' statistics into verdicts.

Three exchanges screen every feature (`measure.py`), and up to three follow up (`follow_up.py`).
A hit is a row that a feature's own linear model classifies correctly. A suspect passes three tests:

- It predicts well: its single-feature balanced accuracy within sites, as a skill score from 0 at
  the majority-class baseline to 1.
- It is unrelated to the other features within a class, by a within-class R² that is cross-validated
  over sites.
- Sites disagree about it, or blocks of time do: Cochran's Q of its hit rate and of d' or a slope,
  with Holm's correction over the run.

Label skew cancels, as hits are set against each class's own rate. Near-copies would hide each
other, so they are judged as one. A sequence is judged by its latest reading if that passes the
first two tests. The cost of masking is what a linear model loses, which is only a guide.

The evidence against a suspect is weak in these cases, in which real causes differ too:

- Its curve has one slope at every site. A cause that bends only looks different at sites that see
  another part of it.
- The other features' slopes differ in step. Noisier labels weaken every feature.
- It is independent of the others over all rows. What follows from the label correlates with all
  else that predicts it, and a cause need not.
- Its rows come in a few long episodes, as each fault of a plant shows in other sensors.
- Its skill is middling.

Only the first exchange grows with the inputs. The others use a sketch of bounded width, and a
sample of the rows and sites.
"""

STAGES = "tokens", "profile", "scatter", "trial", "histograms", "moments", "check"
TOKENS, PROFILE, SCATTER, TRIAL, HISTOGRAMS, MOMENTS, CHECK = STAGES
