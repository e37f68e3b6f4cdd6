"""The algorithms: what each can do (`registry`, `options`) and one short builder each."""
