"""What a policy takes and gives: encoded observations, actions and masks."""
