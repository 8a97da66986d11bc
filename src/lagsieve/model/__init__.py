"""Models as lists of equations over named signals: types, simulation, prediction and files."""
