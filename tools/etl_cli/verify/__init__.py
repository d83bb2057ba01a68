"""`lakedrop verify`: the files that it lands, what it expects of them, and the remedies."""
