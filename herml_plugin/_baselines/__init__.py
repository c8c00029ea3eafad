"""The methods that Huang et al. (2015) compare HERML with."""
