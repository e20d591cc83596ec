"""Pure, versioned judgements of saved data."""
