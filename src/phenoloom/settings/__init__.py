"""Every option, declared once for the command line, study files and Python. Imports no numerics."""
