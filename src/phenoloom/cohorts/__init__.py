"""Who, when and which label: eligibility, cut-offs, matching, splits and attrition."""
