"""What a code means: normalising, groupers, code sets, comorbidity, drug names and units."""
