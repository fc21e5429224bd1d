"""`unflap history`: `listing` has what happened, and `inputs` how each input stood at the end."""
