"""Translation validation: the verdict on one step, from the cheapest evidence that settles it."""
