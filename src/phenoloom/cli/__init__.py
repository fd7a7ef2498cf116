"""The command line: options in, function called, path printed."""
