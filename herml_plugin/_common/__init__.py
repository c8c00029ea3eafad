"""What several methods share: modelers, matchers, and the bases of learners."""
