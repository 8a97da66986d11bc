"""PID tuning: the loop in the frequency domain, the search, and the closed-loop simulation."""
