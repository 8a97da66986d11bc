"""Global variable selection by kernel regression (section 3 of Bai et al.)."""
