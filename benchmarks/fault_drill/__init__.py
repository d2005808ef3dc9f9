"""Kill things under load, and check that nothing acknowledged is lost and no answer is wrong."""
