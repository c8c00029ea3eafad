"""Other tools' files: CSV, MATLAB and BEE."""
