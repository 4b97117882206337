"""The statistics of blame, on arrays. docs/blame.md has the method.

`onset` finds when a rate fell, and `model` finds the slices in which it did. The model rests on
`cells` (the counts and their usual rates), `changes` (the likelihoods), `fields` (which to look at)
and `wander` (how far noise goes). `mix` explains a fall in which no slice got worse.
"""
