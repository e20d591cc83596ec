"""Find the faults that make an agent do harm, with no fault and no expectation written."""
