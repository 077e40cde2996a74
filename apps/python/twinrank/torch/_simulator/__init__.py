"""The side of a run that faces the C++ simulator. It sees plain data, and never imports torch."""
